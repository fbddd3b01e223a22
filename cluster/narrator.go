package cluster

import (
	"fmt"
	"sync"
	"time"
)

// narrator puts the phase and its elapsed time on what any goroutine has to say.
type narrator struct {
	out  Progress
	done chan struct{}

	mu           sync.Mutex
	phase, doing string
	since        time.Time
}

// heartbeat is how often a silent wait shows that it goes on.
const heartbeat = 20 * time.Second

func newNarrator(out Progress) *narrator {
	n := &narrator{out: out, done: make(chan struct{})}
	go func() {
		for beat := time.Tick(heartbeat); ; {
			select {
			case <-n.done:
				return
			case <-beat:
				n.mu.Lock()
				n.show()
				n.mu.Unlock()
			}
		}
	}()
	return n
}

func (n *narrator) stop() { n.done <- struct{}{} }

func (n *narrator) elapsed() time.Duration { return time.Since(n.since).Round(time.Second) }

func (n *narrator) show() {
	if n.doing != "" && n.phase == "" {
		n.out.Update(n.doing)
	} else if n.doing != "" {
		n.out.Update(fmt.Sprintf("      %s  %s", n.elapsed(), n.doing))
	}
}

func (n *narrator) begin(phase string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.phase, n.doing, n.since = phase, "", time.Now()
	n.out.Say(phase)
}

func (n *narrator) end() {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.doing = ""
	if n.elapsed() > 0 {
		n.out.Say(fmt.Sprintf("      done in %s", n.elapsed()))
	}
}

func (n *narrator) Update(text string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if text != n.doing {
		n.doing = text
		n.show()
	}
}

func (n *narrator) Say(text string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.phase != "" {
		text = "      " + text
	}
	n.out.Say(text)
}
