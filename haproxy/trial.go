package haproxy

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"syscall"
	"time"
)

// A reload starts unproven servers down. Where that would take a service that
// serves below its minimum, they are first checked by a throwaway HAProxy with
// no listeners. The one that serves is not touched until they have passed.

// verdictPatience bounds the wait for first checks where none has to pass.
const verdictPatience = 3 * time.Second

// shortfall returns the services of t that lack enough proven servers, and that
// have unproven ones, with only those.
func (s *Supervisor) shortfall(t *target, known *estate) []Service {
	var short []Service
	for i := range t.config.Services {
		service := t.config.Services[i]
		service.Servers = nil
		active, backup := 0, 0
		for j, server := range t.config.Services[i].Servers {
			recorded := t.record.Services[service.Name][j]
			switch start := known.of(service.Name, recorded.Identity); {
			case s.isDrained(service.Name, recorded):
			case start == newcomer:
				service.Servers = append(service.Servers, server)
			case start.up && service.isBackup(&server):
				backup = 1
			case start.up:
				active++
			}
		}
		if max(active, backup) < service.MinServers && len(service.Servers) > 0 {
			short = append(short, service)
		}
	}
	return short
}

func (s *Service) isBackup(server *Server) bool {
	_, backup := s.serverOptions(server).Value("backup")
	return backup
}

// serving reports whether the service that next replaces is healthy now. It is
// known by its name or, if renamed, by where it listens.
func serving(now State, next *Service) bool {
	if !now.Serving {
		return false
	}
	return slices.ContainsFunc(now.Config.Services, func(old Service) bool {
		samePlace := old.Port == next.Port && (len(old.VIPs) == 0 || slices.ContainsFunc(old.VIPs, func(v netip.Addr) bool { return slices.Contains(next.VIPs, v) }))
		if old.Name != next.Name && !samePlace {
			return false
		}
		up := 0
		for _, server := range now.Servers[old.Name] {
			if server.Status == Up {
				up++
			}
		}
		return up >= max(old.MinServers, 1)
	})
}

// prove fills t.proven, or refuses t.
func (s *Supervisor) prove(ctx context.Context, running *worker, t *target, patience time.Duration) error {
	before := s.State()
	services := slices.DeleteFunc(s.shortfall(t, running.estate()), func(service Service) bool {
		return !service.Vital && !serving(before, &service)
	})
	if len(services) == 0 {
		return nil
	}
	trial, err := s.startTrial(ctx, services)
	if err != nil {
		return fmt.Errorf("start the HAProxy that proves new backends: %w", err)
	}
	defer trial.stop()
	defer s.update(func(state *State) { state.Proving = nil })
	for start := time.Now(); ; {
		found, err := trial.look()
		if err != nil {
			return fmt.Errorf("the HAProxy that proves new backends: %w", errors.Join(ctx.Err(), err))
		}
		t.proven = &estate{}
		t.proven.add(trial.record, found.passing())
		known := running.estate().with(t.proven)
		var refusals []error
		var names []string
		for _, service := range s.shortfall(t, known) {
			servers, tried := found[service.Name]
			unchecked := slices.ContainsFunc(servers, func(t tracked) bool { return t.check.code == notChecked })
			// By how it stood before: HAProxy's being lost for a moment proves no backend.
			if tried && serving(before, &service) {
				refusals = append(refusals, unprovenError(&service, servers, patience))
			} else if !unchecked || time.Since(start) > verdictPatience {
				continue
			}
			names = append(names, service.Name)
		}
		if len(names) == 0 || time.Since(start) > patience {
			return errors.Join(refusals...)
		}
		if !slices.Equal(names, s.State().Proving) {
			s.update(func(state *State) { state.Proving = names })
		}
		if !pause(ctx, 5*time.Millisecond+time.Since(start)/50) {
			return ctx.Err()
		}
	}
}

func unprovenError(service *Service, servers []tracked, patience time.Duration) error {
	worst := slices.MaxFunc(servers, func(a, b tracked) int { return a.check.Depth() - b.check.Depth() })
	return &ConfigError{service.Name, PartHosts, fmt.Sprintf(
		"too few of the new or changed backends passed their checks in %s (%s: %s), so the old ones still serve; "+
			"mend them, or switch anyway with `lbctl reload --force`", patience, worst.name, worst.check)}
}

// passing returns v with every server that has not passed marked as not checked.
func (v view) passing() view {
	only := view{}
	for service, servers := range v {
		only[service] = slices.Clone(servers)
		for i, t := range servers {
			if !t.passing() {
				only[service][i].check.code = notChecked
			}
		}
	}
	return only
}

type trial struct {
	record  *record
	session *session
	stop    func()
}

func (s *Supervisor) startTrial(ctx context.Context, services []Service) (*trial, error) {
	host := Host{RunDir: filepath.Join(s.host.RunDir, "trial"), maxFiles: s.host.maxFiles, checksOnly: true}
	c := &Config{Services: services, MaxConnections: 100}
	text, fingerprint, err := render(c, host)
	if err = errors.Join(err, os.RemoveAll(host.RunDir), os.Mkdir(host.RunDir, 0o700)); err == nil {
		err = os.WriteFile(host.configFile(), []byte(text), 0o600)
	}
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(ctx)
	exited := make(chan struct{})
	go func() {
		defer close(exited)
		defer cancel()
		// It dies with this thread, and so with the agent.
		runtime.LockOSThread()
		cmd := s.options.Binary.command(ctx, "-db", "-f", host.configFile())
		cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
		_ = cmd.Run() // ends only by being killed, or shows below
	}()
	t := &trial{record: newRecord(c, host, fingerprint), stop: func() {
		cancel()
		<-exited
		os.RemoveAll(host.RunDir)
	}}
	for deadline := time.Now().Add(time.Minute); ; {
		if t.session, err = openSession(ctx, host.workerSocket(), time.Minute); err == nil {
			return t, nil
		}
		if !pause(ctx, 2*time.Millisecond) || time.Now().After(deadline) {
			t.stop()
			return nil, fmt.Errorf("it ended, or did not answer: %w", err)
		}
	}
}

func (t *trial) look() (view, error) {
	rows, err := t.session.stat(allProxies)
	found := view{}
	for service, servers := range t.record.Services {
		if err == nil && len(rows[service]) != len(servers) {
			err = fmt.Errorf("lists %d servers of service %q, not %d", len(rows[service]), service, len(servers))
		}
		for _, row := range rows[service] {
			found[service] = append(found[service], tracked{statRow: row})
		}
	}
	return found, err
}
