package haproxy

import (
	"context"
	"time"
)

// Traffic is what the current worker has counted since it started.
type Traffic struct {
	Service string
	// Server is empty for the service as a whole.
	Server string

	Open, Queued                    int64
	Connections                     int64
	BytesIn, BytesOut               int64
	ConnectErrors, Retries, Refused int64
	// These are a server's only. LastCheck is how long that check took.
	FailedChecks, Downs int64
	LastCheck           time.Duration
}

const trafficPatience = 2 * time.Second

// Traffic asks the worker, in a session of its own so that no event waits for the answer.
func (s *Supervisor) Traffic(ctx context.Context, withServers bool) ([]Traffic, error) {
	session, err := openSession(ctx, s.host.workerSocket(), trafficPatience)
	if err != nil {
		return nil, err
	}
	defer session.close()
	kinds := frontendRows | backendRows
	if withServers {
		kinds |= serverRows
	}
	var all []Traffic
	frontends := map[string]Traffic{}
	err = session.eachRow(allProxies, kinds, trafficColumns, func(row statFields) {
		number := func(i int) int64 { return int64(row.number(i)) }
		t := Traffic{
			Service: row.text(0), Open: number(3), Queued: number(4), Connections: number(5), BytesIn: number(6), BytesOut: number(7),
			ConnectErrors: number(8), Retries: number(9), Refused: number(10),
			FailedChecks: number(11), Downs: number(12), LastCheck: time.Duration(number(13)) * time.Millisecond,
		}
		// A row's type is the number of its bit in the request.
		switch 1 << row.number(2) {
		case frontendRows:
			frontends[t.Service] = t
		case serverRows:
			t.Server = row.text(1)
			fallthrough
		default:
			all = append(all, t)
		}
	})
	for i, t := range all {
		if t.Server == "" {
			all[i].Refused = frontends[t.Service].Refused
		}
	}
	return all, err
}

var trafficColumns = []string{
	"# pxname", "svname", "type", "scur", "qcur", "stot", "bin", "bout", "econ", "wretr", "dcon", "chkfail", "chkdown", "check_duration",
}
