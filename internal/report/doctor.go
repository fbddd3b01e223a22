package report

import (
	"strings"

	"github.com/routedlb/routedlb/internal/doctor"
)

// Doctor gives each line of a finding a row.
func Doctor(r doctor.Report, style Style) string {
	tones := map[doctor.Level]tone{doctor.OK: good, doctor.Fail: bad}
	var rows [][]cell
	for _, f := range r.Findings {
		for line := range strings.SplitSeq(f.Detail, "\n") {
			rows = append(rows, []cell{{string(f.Level), tones[f.Level]}, {text: f.Check}, {text: line}})
		}
	}
	return strings.TrimPrefix(style.table("STATE CHECK DETAIL", rows), "\n")
}
