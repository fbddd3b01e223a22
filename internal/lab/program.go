package lab

import (
	"fmt"
	"os"
	"os/signal"
	"slices"
	"sync"
	"syscall"
)

// Program is the T of a lab outside tests, as in the demo and the benchmarks.
type Program struct {
	mu       sync.Mutex
	cleanups []func()
	failed   bool
}

type fatal struct{}

// RunProgram calls body, cleans up after it, and returns the exit code.
func RunProgram(body func(*Program)) (code int) {
	p := &Program{}
	defer func() {
		if r := recover(); r != nil && r != (fatal{}) {
			panic(r)
		}
		for _, cleanup := range slices.Backward(p.cleanups) {
			cleanup()
		}
		if p.Failed() {
			code = 1
		}
	}()
	body(p)
	return 0
}

// ExitOnInterrupt ends the sandbox, and so the lab, at Ctrl-C.
func ExitOnInterrupt(code int) {
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP)
	go func() {
		<-signals
		os.Exit(code)
	}()
}

// Helper does nothing.
func (p *Program) Helper() {}

// Logf prints to standard error.
func (p *Program) Logf(format string, args ...any) { fmt.Fprintf(os.Stderr, format+"\n", args...) }

// Errorf prints, and makes the program fail.
func (p *Program) Errorf(format string, args ...any) {
	p.Logf(format, args...)
	p.mu.Lock()
	defer p.mu.Unlock()
	p.failed = true
}

// Fatalf is Errorf, and ends the body.
func (p *Program) Fatalf(format string, args ...any) {
	p.Errorf(format, args...)
	panic(fatal{})
}

// Failed reports whether Errorf was called.
func (p *Program) Failed() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.failed
}

// Cleanup has f called after the body.
func (p *Program) Cleanup(f func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.cleanups = append(p.cleanups, f)
}
