// Package images downloads disk images into a cache that clusters share. A file
// gets its name there, which is its hash, only once that has been checked.
package images

import (
	"bufio"
	"cmp"
	"compress/gzip"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"github.com/gofrs/flock"
	"github.com/ulikunitz/xz"
)

// Source is an image to download.
type Source struct {
	URL    string `json:"location"`
	SHA256 string `json:"sha256"`
	// UnpackedSHA256 is for a URL that ends in .gz or .xz, and may be empty.
	UnpackedSHA256 string `json:"uncompressed-sha256"`
}

// Cache is a folder of images.
type Cache struct {
	Dir string
	// Progress is told what is being done.
	Progress func(string)
}

// stallTimeout is how long a download may be silent before it is tried again.
const (
	stallTimeout = time.Minute
	tries        = 4
)

var hashText = regexp.MustCompile(`\b[0-9a-f]{64}\b`)

// shown leaves out a password or a signature.
func shown(address string) string {
	u, err := url.Parse(address)
	if err != nil {
		return "the image's URL"
	}
	return (&url.URL{Scheme: u.Scheme, Host: u.Host, Path: u.Path}).String()
}

// Fetch returns the path of the unpacked image.
func (c Cache) Fetch(ctx context.Context, source Source) (path string, err error) {
	if source.SHA256 = strings.ToLower(source.SHA256); source.SHA256 == "" {
		if source.SHA256, err = publishedHash(ctx, source.URL); err != nil {
			return "", err
		}
	}
	if hashText.FindString(source.SHA256) != source.SHA256 {
		return "", fmt.Errorf("%.70q is no SHA-256; check the image's source", source.SHA256)
	}
	path = filepath.Join(c.Dir, source.SHA256+".qcow2")
	if err := os.MkdirAll(c.Dir, 0o755); err != nil {
		return "", err
	}
	lock := flock.New(c.Dir, flock.SetFlag(os.O_RDONLY))
	if _, err := lock.TryLockContext(ctx, 200*time.Millisecond); err != nil {
		return "", err
	}
	defer lock.Close()
	if _, err := os.Stat(path); err == nil {
		return path, nil
	}
	partial := path + ".partial"
	for try, again := 1, true; again && try <= tries && ctx.Err() == nil; try++ {
		again, err = c.download(ctx, source.URL, partial)
	}
	if err = cmp.Or(ctx.Err(), err); err == nil {
		err = c.unpack(source, partial, path)
	}
	if err != nil {
		return "", fmt.Errorf("download %s: %w", shown(source.URL), err)
	}
	return path, nil
}

func get(ctx context.Context, address string, from int64) (*http.Response, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	var response *http.Response
	if err == nil {
		// The hash is of the file as it lies there.
		if request.Header.Set("Accept-Encoding", "identity"); from > 0 {
			request.Header.Set("Range", fmt.Sprintf("bytes=%d-", from))
		}
		response, err = http.DefaultClient.Do(request)
	}
	if failure, ok := errors.AsType[*url.Error](err); ok {
		err = failure.Err
	}
	return response, err
}

// publishedHash reads the file that CentOS puts beside each image.
func publishedHash(ctx context.Context, address string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, stallTimeout)
	defer cancel()
	if response, err := get(ctx, address+".SHA256SUM", 0); err == nil {
		defer response.Body.Close()
		text, _ := io.ReadAll(io.LimitReader(response.Body, 4096))
		if hashes := hashText.FindAllString(string(text), 2); response.StatusCode == http.StatusOK && len(hashes) == 1 {
			return hashes[0], nil
		}
	}
	return "", fmt.Errorf("found no hash at %s.SHA256SUM; give the image's as loadbalancer.image_sha256", shown(address))
}

// download continues the file at partial, and reports whether a failure is worth another try.
func (c Cache) download(ctx context.Context, address, partial string) (again bool, err error) {
	var have int64
	if info, err := os.Stat(partial); err == nil {
		have = info.Size()
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stalled := time.AfterFunc(stallTimeout, cancel)
	defer stalled.Stop()
	response, err := get(ctx, address, have)
	if err != nil {
		return true, fmt.Errorf("%w; check the network, and run apply again to resume", err)
	}
	defer response.Body.Close()
	mode := os.O_APPEND
	switch status := response.StatusCode; {
	case status == http.StatusRequestedRangeNotSatisfiable && have > 0:
		return false, nil // the hash tells whether it is whole
	case status == http.StatusOK:
		mode, have = os.O_TRUNC, 0
	case status != http.StatusPartialContent:
		return status >= 500, fmt.Errorf("the server answers %d %s; check the URL", status, http.StatusText(status))
	}
	file, err := os.OpenFile(partial, os.O_CREATE|os.O_WRONLY|mode, 0o644)
	if err != nil {
		return false, err
	}
	_, err = io.Copy(file, Counted(response.Body, func(n int64) {
		stalled.Reset(stallTimeout)
		c.Progress("downloading " + filepath.Base(shown(address)) + ": " + Share(have+n, have+response.ContentLength))
	}))
	if err = errors.Join(err, file.Close()); err != nil {
		return true, fmt.Errorf("%w; run apply again to resume", err)
	}
	return false, nil
}

// unpack removes a download that proves wrong, and keeps one that only could not be written out.
func (c Cache) unpack(source Source, partial, path string) error {
	c.Progress("checking " + filepath.Base(shown(source.URL)))
	if err := Verify(partial, source.SHA256); err != nil {
		return errors.Join(err, os.Remove(partial))
	}
	in, err := os.Open(partial)
	if err != nil {
		return err
	}
	defer in.Close()
	var plain io.Reader = in
	switch buffered := bufio.NewReader(in); filepath.Ext(shown(source.URL)) {
	case ".gz":
		plain, err = gzip.NewReader(buffered)
	case ".xz":
		plain, err = xz.NewReader(buffered)
	}
	if err != nil {
		return errors.Join(fmt.Errorf("it is not packed as its name says: %w", err), os.Remove(partial))
	}
	whole := path + ".unpacking"
	defer os.Remove(whole)
	out, err := os.Create(whole)
	if err != nil {
		return err
	}
	if _, err = io.Copy(out, plain); errors.Join(err, out.Sync(), out.Close()) != nil {
		return fmt.Errorf("cannot unpack it: %w; make room in %s", cmp.Or(err, io.ErrShortWrite), c.Dir)
	}
	_, notImage := VirtualSize(whole)
	if err := errors.Join(Verify(whole, source.UnpackedSHA256), notImage, os.Remove(partial)); err != nil {
		return err
	}
	return os.Rename(whole, path)
}

// Verify passes any file for an empty hash.
func Verify(path, want string) error {
	if want == "" {
		return nil
	}
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	digest := sha256.New()
	if _, err := io.Copy(digest, file); err != nil {
		return err
	}
	if got := hex.EncodeToString(digest.Sum(nil)); !strings.EqualFold(got, want) {
		return fmt.Errorf("its SHA-256 is %s, and should be %s; check the source and the hash", got, want)
	}
	return nil
}

// VirtualSize is the size of the disk in a qcow2 file that stands alone.
func VirtualSize(path string) (uint64, error) {
	file, err := os.Open(path)
	if err != nil {
		return 0, fmt.Errorf("%w; check the path", err)
	}
	defer file.Close()
	var header [32]byte
	if _, err := io.ReadFull(file, header[:]); err != nil || string(header[:4]) != "QFI\xfb" || binary.BigEndian.Uint64(header[8:]) != 0 {
		return 0, fmt.Errorf("%s is not a qcow2 image without a backing file; unpack it, or use `qemu-img convert -O qcow2`", path)
	}
	return binary.BigEndian.Uint64(header[24:]), nil
}

type counted struct {
	io.Reader
	total int64
	tell  func(int64)
}

// Counted tells how much of r has been read so far.
func Counted(r io.Reader, tell func(int64)) io.Reader { return &counted{Reader: r, tell: tell} }

func (c *counted) Read(buffer []byte) (int, error) {
	n, err := c.Reader.Read(buffer)
	c.total += int64(n)
	c.tell(c.total)
	return n, err
}

// Share words how far a transfer is. A total below done is unknown.
func Share(done, total int64) string {
	if total < done {
		return fmt.Sprintf("%d MiB", done>>20)
	}
	return fmt.Sprintf("%d of %d MiB", done>>20, total>>20)
}
