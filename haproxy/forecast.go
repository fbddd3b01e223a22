package haproxy

import (
	"context"
)

// Forecast is what a Set would do.
type Forecast struct {
	// Reload is false if HAProxy runs that already.
	Reload bool
	// Servers holds what each service's servers would start as: Up, Down, Draining or Unproven.
	Servers map[string][]ServerState
}

// Forecast changes nothing. Its error is why Set would refuse c.
func (s *Supervisor) Forecast(ctx context.Context, c *Config) (*Forecast, error) {
	t, err := s.newTarget(c)
	if err != nil {
		return nil, err
	}
	w, known := s.current(), &estate{}
	f := &Forecast{Reload: !w.runs(t), Servers: map[string][]ServerState{}}
	if w != nil {
		known = w.estate()
	}
	for i := range c.Services {
		service := &c.Services[i]
		for j, recorded := range t.record.Services[service.Name] {
			state := ServerState{Status: Down, Backup: service.isBackup(&service.Servers[j])}
			switch start := known.of(service.Name, recorded.Identity); {
			case s.isDrained(service.Name, recorded):
				state.Status = Draining
			case start == newcomer:
				state.Status = Unproven
			case start.up:
				state.Status = Up
			}
			f.Servers[service.Name] = append(f.Servers[service.Name], state)
		}
	}
	if f.Reload {
		err = s.vet(ctx, t, w)
	}
	return f, err
}
