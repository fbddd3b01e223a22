package health

import "time"

// Damping delays advertising a VIP that keeps being withdrawn. The zero value is off.
type Damping struct {
	// Initial is the hold after the second withdrawal. It doubles with each further one, up to Max.
	Initial, Max time.Duration
	// Forget is how long a VIP must stay advertised for its record to be cleared.
	Forget time.Duration
}

// Flaps is one VIP's record of withdrawals.
type Flaps struct {
	Count int
	// HeldUntil is when the VIP may be advertised again.
	HeldUntil time.Time
}

// Withdrawn returns the record after a withdrawal at now, of a VIP that had been
// advertised since then. The hold runs from the withdrawal, not from recovery:
// all load balancers see the same backends, so it must end whatever they do.
func (d Damping) Withdrawn(f Flaps, since, now time.Time) Flaps {
	if d.Initial == 0 {
		return Flaps{}
	}
	if now.Sub(since) >= d.Forget {
		f = Flaps{}
	}
	if f.Count++; f.Count > 1 {
		f.HeldUntil = now.Add(min(d.Initial<<min(f.Count-2, 20), d.Max))
	}
	return f
}
