package haproxy

import (
	"bytes"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
)

// statRow is one server in `show stat`. Rows are equal while nothing changes.
type statRow struct {
	name    string
	proxyID int
	status  string // the first word: UP, DOWN, DRAIN, NOLB or MAINT
	byAgent bool   // an agent check, not the health check, decided status
	backup  bool
	weight  int
	check   Check
	// health climbs to rise while down, and falls from rise+fall-1 while up.
	health, rise, fall int
}

// passing reports whether checks have proven the server and not yet failed it.
// HAProxy zeroes health just before it changes status, so both are consulted.
func (r statRow) passing() bool {
	return r.status != "DOWN" && r.status != "MAINT" && r.health > 0 && r.check.code != notChecked
}

func (r statRow) state() ServerState {
	s := ServerState{Status: Down, Backup: r.backup, Check: r.check}
	switch {
	case r.status == "MAINT":
		s.Status = Maintenance
	case r.check.code == notChecked:
		s.Status = Unproven
	case r.passing() && r.status == "UP" && r.weight > 0:
		s.Status = Up
	case r.passing():
		s.Status = Draining
	}
	return s
}

const (
	allProxies   = -1
	frontendRows = 1
	backendRows  = 2
	serverRows   = 4
)

// stat returns the servers of one backend, or of allProxies, by backend name.
// It goes by number, since a name would find the frontend of that name.
func (s *session) stat(proxyID int) (map[string][]statRow, error) {
	return s.statOf(proxyID, serverRows)
}

func (s *session) statOf(proxyID, kinds int) (map[string][]statRow, error) {
	rows := map[string][]statRow{}
	err := s.eachRow(proxyID, kinds, statColumns, func(row statFields) {
		text, number := row.text, row.number
		status, remark, _ := strings.Cut(text(3), " ")
		backend := text(0)
		rows[backend] = append(rows[backend], statRow{
			name: text(1), proxyID: number(2), status: status, byAgent: remark == "(agent)",
			backup: number(4) == 1, weight: number(5),
			check:  Check{code: strings.TrimPrefix(text(6), "* "), status: number(7), detail: failureDetail(text(6), text(8))},
			health: number(9), rise: number(10), fall: number(11),
		})
	})
	if err != nil {
		return nil, err
	}
	return rows, nil
}

var statColumns = []string{
	"# pxname", "svname", "iid", "status", "bck", "weight",
	"check_status", "check_code", "last_chk", "check_health", "check_rise", "check_fall",
}

// statFields is one line of `show stat`, indexed by the columns that were asked for.
type statFields struct {
	fields []string
	at     []int
}

// text is cloned, or it would keep its whole line alive.
func (f statFields) text(column int) string { return strings.Clone(f.fields[f.at[column]]) }

func (f statFields) number(column int) int {
	n, _ := strconv.Atoi(f.fields[f.at[column]])
	return n
}

func (s *session) eachRow(proxyID, kinds int, columns []string, visit func(statFields)) error {
	answer, err := s.ask(fmt.Sprintf("show stat %d %d -1", proxyID, kinds))
	if err != nil {
		return err
	}
	reader := csv.NewReader(bytes.NewReader(answer))
	reader.ReuseRecord, reader.LazyQuotes = true, true
	header, err := reader.Read()
	if err != nil {
		return fmt.Errorf("gave statistics without a header: %w", err)
	}
	at := make([]int, len(columns))
	for i, name := range columns {
		if at[i] = slices.Index(header, name); at[i] < 0 {
			return fmt.Errorf("gave statistics without the column %q", name)
		}
	}
	for {
		fields, err := reader.Read()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return fmt.Errorf("gave unreadable statistics: %w", err)
		}
		visit(statFields{fields, at})
	}
}

// failureDetail keeps only what Check.String reads.
func failureDetail(code, detail string) string {
	if strings.HasSuffix(code, "L4CON") {
		return detail
	}
	return ""
}
