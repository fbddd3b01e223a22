package main

import (
	"bufio"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"
)

// writeServices streams the file, since a child starts with its parent's peak of memory.
func (b *bench) writeServices(name string, services int, hosts func(out *bufio.Writer)) string {
	path := filepath.Join(b.Dir, name)
	f, err := os.Create(path)
	if err != nil {
		b.T.Fatalf("%v", err)
	}
	defer f.Close()
	out := bufio.NewWriter(f)
	defer out.Flush()
	fmt.Fprintln(out, "services:")
	for i := range services {
		fmt.Fprintf(out, "  - name: s%d\n    frontend_port: %d\n    backend_port: 80\n    backend_hosts:", i, 10000+i)
		hosts(out)
	}
	return path
}

func listed(n int) func(*bufio.Writer) {
	return func(out *bufio.Writer) {
		for i := range n {
			fmt.Fprintf(out, "\n      - {name: h%d, ip: 10.0.%d.%d}", i, i/250, 1+i%250)
		}
		fmt.Fprintln(out)
	}
}

func repeated(before, part string, n int) func(*bufio.Writer) {
	return func(out *bufio.Writer) {
		fmt.Fprint(out, before)
		for range n {
			fmt.Fprint(out, part)
		}
		fmt.Fprintln(out)
	}
}

func (b *bench) validate(what, path, want string) (took, peak samples) {
	defer os.Remove(path)
	for range b.rounds {
		cmd, start := exec.Command(filepath.Join(b.bin, "lbctl"), "validate", "--skip-haproxy", path), time.Now()
		out, _ := cmd.CombinedOutput()
		if took.addTime(time.Since(start)); !strings.Contains(string(out), want) {
			b.T.Fatalf("%s: %.300s", what, out)
		}
		peak = append(peak, float64(cmd.ProcessState.SysUsage().(*syscall.Rusage).Maxrss)/1000)
	}
	b.table.add("validate, ms", what, took)
	b.table.add("validate, peak MB", what, peak)
	return took, peak
}

func (b *bench) loader() {
	small, _ := b.validate("100 services of 100", b.writeServices("small", 100, listed(100)), "is valid")
	large, _ := b.validate("1,000 services of 100", b.writeServices("large", 1000, listed(100)), "is valid")
	b.table.judge("validate: ten times the file in 13 times the time at most", large.median() <= 13*small.median(), "%.1f times", large.median()/small.median())
	bomb := " &a0 [x, x]\n"
	for i := range 40 {
		bomb += fmt.Sprintf("    k%d: &a%d [*a%[1]d, *a%[1]d]\n", i, i+1)
	}
	var slowest, largest samples
	for _, past := range []struct {
		what     string
		services int
		hosts    func(*bufio.Writer)
	}{
		{"size", 1, repeated(" #", "########", 5<<20)},
		{"services", 5001, listed(150)},
		{"backends of a service", 70, listed(10_001)},
		{"listed backends", 101, repeated("", "\n      - 10.0.0.1", 10_000)},
		{"backends in ranges", 5000, repeated(" 10.0.0.0/20", "", 0)},
		{"nesting", 1, repeated(" ", "[", 30<<20)},
		{"values", 1, repeated(" {a: [", "a,", 15<<20)},
		{"aliases", 1, repeated(bomb, "", 0)},
	} {
		took, peak := b.validate("past the limit on "+past.what, b.writeServices("past", past.services, past.hosts), "limit")
		slowest, largest = append(slowest, took.median()), append(largest, peak.median())
	}
	b.table.judge("past a limit: refused in 1 s and 128 MB at most", slices.Max(slowest) <= 1000 && slices.Max(largest) <= 128,
		"%.0f ms and %.0f MB at worst", slices.Max(slowest), slices.Max(largest))
}
