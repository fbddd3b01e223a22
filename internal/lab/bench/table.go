package main

import (
	"fmt"
	"math"
	"os"
	"slices"
	"text/tabwriter"
	"time"
)

type samples []float64

func (s *samples) addTime(d time.Duration) { *s = append(*s, d.Seconds()*1000) }

func (s samples) median() float64 {
	sorted := slices.Sorted(slices.Values(s))
	return (sorted[(len(s)-1)/2] + sorted[len(s)/2]) / 2
}

// medianError is the standard error of the median.
func (s samples) medianError() float64 {
	var squares float64
	for _, v := range s {
		squares += (v - s.median()) * (v - s.median())
	}
	return 1.25 * math.Sqrt(squares) / float64(len(s))
}

// table collects the figures, and the verdicts on the targets.
type table struct {
	figures, targets []string
	missed           bool
}

func figure(v float64) string {
	if v >= 100 {
		return fmt.Sprintf("%.0f", v)
	}
	return fmt.Sprintf("%.3g", v)
}

// add takes the highest sample for the worst.
func (t *table) add(measure, who string, s samples) { t.addWorst(measure, who, s, slices.Max[samples]) }

func (t *table) addWorst(measure, who string, s samples, worst func(samples) float64) {
	if len(s) > 0 {
		t.figures = append(t.figures, fmt.Sprintf("%s\t%s\t%s\t%s\t%d", measure, who, figure(s.median()), figure(worst(s)), len(s)))
	}
}

func (t *table) judge(target string, met bool, format string, args ...any) {
	verdict := "met"
	if !met {
		verdict, t.missed = "MISSED", true
	}
	t.targets = append(t.targets, target+"\t"+fmt.Sprintf(format, args...)+"\t"+verdict)
}

// print reports whether every target was met.
func (t *table) print() bool {
	out := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	defer out.Flush()
	for _, line := range slices.Concat(
		[]string{"\nMEASURE\tWHO\tMEDIAN\tWORST\tSAMPLES"}, t.figures, []string{"\nTARGET\tRESULT\tVERDICT"}, t.targets,
	) {
		fmt.Fprintln(out, line)
	}
	return !t.missed
}
