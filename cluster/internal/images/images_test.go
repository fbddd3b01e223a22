package images

import (
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/ulikunitz/xz"
)

func qcow2() []byte {
	image := make([]byte, 200_000)
	_, _ = rand.NewChaCha8([32]byte{}).Read(image[32:])
	copy(image, "QFI\xfb")
	return image
}

func hash(data []byte) string { return fmt.Sprintf("%x", sha256.Sum256(data)) }

func pack(data []byte, extension string) []byte {
	var packed bytes.Buffer
	var w io.WriteCloser = gzip.NewWriter(&packed)
	if extension == ".xz" {
		w, _ = xz.NewWriter(&packed)
	}
	_, _ = w.Write(data)
	w.Close()
	return packed.Bytes()
}

// server records each request's range, and lets spoil answer in place of the file.
type server struct {
	*httptest.Server
	mu     sync.Mutex
	ranges []string
}

func serve(t *testing.T, file []byte, spoil func(number int, w http.ResponseWriter) bool) *server {
	s := &server{}
	s.Server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if strings.HasSuffix(r.URL.Path, "published.qcow2.SHA256SUM") {
			fmt.Fprintf(w, "# it: 1 bytes\nSHA256 (it) = %s\n", hash(file))
			return
		}
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.ranges = append(s.ranges, r.Header.Get("Range")); spoil == nil || !spoil(len(s.ranges), w) {
			http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(file))
		}
	}))
	t.Cleanup(s.Close)
	return s
}

func (s *server) asked() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.ranges)
}

func mustFetch(t *testing.T, cache Cache, source Source) {
	t.Helper()
	path, err := cache.Fetch(t.Context(), source)
	if got, _ := os.ReadFile(path); err != nil || !bytes.Equal(got, qcow2()) {
		t.Errorf("got %d bytes, %v", len(got), err)
	}
}

func newCache(t *testing.T) Cache { return Cache{t.TempDir(), func(string) {}} }

func TestADownloadIsResumedAndShared(t *testing.T) {
	for _, extension := range []string{".gz", ".xz"} {
		file := pack(qcow2(), extension)
		// Every try of the first run gets 1,000 bytes further.
		s := serve(t, file, func(number int, w http.ResponseWriter) bool {
			if number > tries {
				return false
			}
			w.Header().Set("Content-Length", fmt.Sprint(len(file)-1000*(number-1)))
			w.WriteHeader(map[bool]int{true: http.StatusOK, false: http.StatusPartialContent}[number == 1])
			_, _ = w.Write(file[1000*(number-1):][:1000])
			return true
		})
		var shown string
		cache, source := newCache(t), Source{s.URL + "/a.qcow2" + extension + "?key=hunter2", hash(file), hash(qcow2())}
		cache.Progress = func(text string) { shown += text }
		if _, err := cache.Fetch(t.Context(), source); err == nil || !strings.Contains(err.Error(), "again to resume") || strings.Contains(err.Error()+shown, "hunter2") {
			t.Errorf("got %v", err)
		}
		var clusters sync.WaitGroup
		for range 3 {
			clusters.Go(func() { mustFetch(t, cache, source) })
		}
		clusters.Wait()
		if got := s.asked(); len(got) != tries+1 || got[tries] != "bytes=4000-" || !strings.Contains(shown, "downloading a.qcow2") {
			t.Errorf("asked for %q, and showed %s", got, shown)
		}
	}
}

func TestAServerThatCannotResume(t *testing.T) {
	s := serve(t, nil, func(number int, w http.ResponseWriter) bool {
		w.Header().Set("Content-Length", fmt.Sprint(len(qcow2())))
		_, _ = w.Write(qcow2()[:min(number*150_000, len(qcow2()))])
		return true
	})
	mustFetch(t, newCache(t), Source{URL: s.URL, SHA256: strings.ToUpper(hash(qcow2()))})
}

func TestTheHashBesideAnImage(t *testing.T) {
	mustFetch(t, newCache(t), Source{URL: serve(t, qcow2(), nil).URL + "/published.qcow2"})
}

func TestWhatIsWrongIsNotCached(t *testing.T) {
	image, page := qcow2(), []byte("<html>Please log in</html>")
	notFound := func(_ int, w http.ResponseWriter) bool { http.Error(w, "gone", http.StatusNotFound); return true }
	for want, source := range map[string]Source{
		"404 Not Found":     {URL: serve(t, nil, notFound).URL, SHA256: hash(image)},
		"its SHA-256 is":    {URL: serve(t, image[:1000], nil).URL, SHA256: hash(image)},
		hash(page):          {URL: serve(t, pack(image, ".gz"), nil).URL + "/a.gz", SHA256: hash(pack(image, ".gz")), UnpackedSHA256: hash(page)},
		"not a qcow2":       {URL: serve(t, page, nil).URL, SHA256: hash(page)},
		"not packed as its": {URL: serve(t, image, nil).URL + "/a.xz", SHA256: hash(image)},
		"found no hash":     {URL: serve(t, nil, notFound).URL + "/a"},
		"is no SHA-256":     {URL: serve(t, image, nil).URL, SHA256: "../../" + hash(image)},
	} {
		cache := newCache(t)
		_, err := cache.Fetch(t.Context(), source)
		if left, _ := os.ReadDir(cache.Dir); err == nil || !strings.Contains(err.Error(), want) || len(left) > 0 {
			t.Errorf("want %q, got %v, and %v are left", want, err, left)
		}
	}
}
