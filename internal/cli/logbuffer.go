package cli

import (
	"bytes"
	"io"
	"sync/atomic"
	"time"
)

// LogBuffer is a writer that never waits. A log reader that stalls must not
// stall the program, so lines are dropped once the buffer is full.
type LogBuffer struct {
	lines   chan []byte
	flushes chan chan struct{}
	dropped atomic.Int64
}

// NewLogBuffer copies to out for as long as the program runs. After a gap, it
// calls reportGap with the number of lines that were dropped.
func NewLogBuffer(out io.Writer, reportGap func(lines int64)) *LogBuffer {
	b := &LogBuffer{lines: make(chan []byte, 4096), flushes: make(chan chan struct{})}
	go func() {
		for {
			select {
			case line := <-b.lines:
				_, _ = out.Write(line) // there is nowhere to report it
			case done := <-b.flushes:
				for len(b.lines) > 0 {
					_, _ = out.Write(<-b.lines)
				}
				close(done)
			}
			if len(b.lines) == 0 && b.dropped.Load() > 0 {
				reportGap(b.dropped.Swap(0))
			}
		}
	}()
	return b
}

func (b *LogBuffer) Write(line []byte) (int, error) {
	select {
	case b.lines <- bytes.Clone(line):
	default:
		b.dropped.Add(1)
	}
	return len(line), nil
}

// Flush waits briefly for the lines so far to be written.
func (b *LogBuffer) Flush() {
	done, patience := make(chan struct{}), time.After(200*time.Millisecond)
	select {
	case b.flushes <- done:
		select {
		case <-done:
		case <-patience:
		}
	case <-patience:
	}
}
