package main

import (
	"bytes"
	"fmt"
	"os"
	"slices"
	"strconv"
	"time"

	"github.com/routedlb/routedlb/agent/api"
)

const (
	idleWindow     = 10 * time.Second
	ticksPerSecond = 100 // of /proc, on every Linux
)

// processorTime sums the rack's processes but HAProxy, with the children that they have reaped.
func (s *site) processorTime() time.Duration {
	proxies := s.rack.LB.PIDs("haproxy")
	ticks := 0
	for _, pid := range s.rack.LB.PIDs("") {
		stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
		if fields := bytes.Fields(stat[bytes.LastIndexByte(stat, ')')+1:]); len(fields) > 15 && !slices.Contains(proxies, pid) {
			for _, field := range fields[11:15] {
				n, _ := strconv.Atoi(string(field))
				ticks += n
			}
		}
	}
	return time.Duration(ticks) * time.Second / ticksPerSecond
}

func (s *site) idleShare() float64 {
	before := s.processorTime()
	time.Sleep(idleWindow)
	return 100 * (s.processorTime() - before).Seconds() / idleWindow.Seconds()
}

func residentMB(pid int) float64 {
	statm, _ := os.ReadFile(fmt.Sprintf("/proc/%d/statm", pid))
	var size, resident int
	_, _ = fmt.Sscan(string(statm), &size, &resident) // a zero would show
	return float64(resident*os.Getpagesize()) / 1e6
}

func (b *bench) idle() {
	sites := []*site{b.newSite(0), b.newSite(1)}
	agent := sites[0].newRoutedlb(verdictOptions, "", 99, "2s")
	ours := &runner{contender: agent, site: sites[0]}
	exa := &runner{contender: &exaBGP{plainHAProxy: plainHAProxy{site: sites[1]}}, site: sites[1]}
	var ourShare, exaShare, memory samples
	for range min(b.rounds, 3) {
		ours.begin()
		agent.agent.Await("every VIP", func(s *api.Status) bool { return s.Healthy })
		ours.settle()
		ourShare, memory = append(ourShare, sites[0].idleShare()), append(memory, residentMB(agent.agent.PID()))
		ours.end()
		exa.begin()
		exa.settle()
		exaShare = append(exaShare, sites[1].idleShare())
		exa.end()
	}
	sites[0].close()
	sites[1].close()
	b.table.add("idle CPU, % of a core", "routedlb, 100 services", ourShare)
	b.table.add("idle CPU, % of a core", "ExaBGP, 1 service", exaShare)
	b.table.add("RSS, MB", "routedlb, 100 services", memory)
	b.table.judge("idle CPU: a fifth of ExaBGP's at most", ourShare.median() <= exaShare.median()/5, "%.2f of it", ourShare.median()/exaShare.median())
	b.table.judge("RSS: 50 MB at most", slices.Max(memory) <= 50, "%.1f MB at worst", slices.Max(memory))
}
