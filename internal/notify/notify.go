// Package notify passes "the latest value" between goroutines. A writer never
// waits for a reader, and a burst of writes wakes the reader once.
package notify

import "sync/atomic"

// Signal is a wake-up that is kept until it is taken.
type Signal chan struct{}

// NewSignal returns a signal that is not raised.
func NewSignal() Signal { return make(Signal, 1) }

// Raise wakes the reader, now or when it next waits.
func (s Signal) Raise() {
	select {
	case s <- struct{}{}:
	default:
	}
}

// Latest holds a value that nobody changes once it is stored.
type Latest[T any] struct {
	value   atomic.Pointer[T]
	changed Signal
}

// NewLatest starts with the zero value, and raises changed at each Store.
func NewLatest[T any](changed Signal) *Latest[T] {
	l := &Latest[T]{changed: changed}
	l.value.Store(new(T))
	return l
}

// Store replaces the value.
func (l *Latest[T]) Store(v T) {
	l.value.Store(&v)
	l.changed.Raise()
}

// Load returns the value last stored.
func (l *Latest[T]) Load() T { return *l.value.Load() }

// Changed is raised after a Store.
func (l *Latest[T]) Changed() <-chan struct{} { return l.changed }
