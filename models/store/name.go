package store

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"path"
	"regexp"
	"slices"
	"strings"
)

// ErrBadName matches the error for a name that cannot stand for a model.
var ErrBadName = errors.New("bad model name")

const mainRevision = "main"

// reference names a model on the hub.
type reference struct{ repo, quant, revision string }

func (r reference) String() string {
	name := r.repo
	if r.quant != "" {
		name += ":" + r.quant
	}
	if r.revision != mainRevision {
		name += "@" + r.revision
	}
	return name
}

// shortNames are the names by which people know popular models.
var shortNames = func() map[string]string {
	names := map[string]string{}
	for _, size := range []string{"0.8B", "2B", "4B", "9B", "27B", "35B-A3B", "122B-A10B"} {
		names["qwen3.5:"+strings.ToLower(size)] = "unsloth/Qwen3.5-" + size + "-GGUF:Q4_K_M"
	}
	for _, size := range []string{"0.6B", "1.7B", "4B", "8B", "14B", "32B", "30B-A3B"} {
		names["qwen3:"+strings.ToLower(size)] = "unsloth/Qwen3-" + size + "-GGUF:Q4_K_M"
	}
	for _, size := range []string{"135M", "360M", "1.7B"} {
		names["smollm2:"+strings.ToLower(size)] = "HuggingFaceTB/SmolLM2-" + size + "-Instruct"
	}
	for _, mixture := range []string{"qwen3.5:35b-a3b", "qwen3.5:122b-a10b", "qwen3:30b-a3b"} {
		short, _, _ := strings.Cut(mixture, "-")
		names[short] = names[mixture]
	}
	return names
}()

// ShortNames lists the short names that Pull takes.
func ShortNames() []string { return slices.Sorted(maps.Keys(shortNames)) }

const word = `[A-Za-z0-9_][A-Za-z0-9._+-]{0,199}`

var referencePattern = regexp.MustCompile(`^(` + word + `/` + word + `)(?::(` + word + `))?(?:@(` + word + `(?:/` + word + `){0,4}))?$`)

// parseReference reads ORG/NAME[:QUANT][@REVISION], a short name, or an
// address on the hub. An address only names a model; it is never visited.
func parseReference(name, endpoint string) (reference, error) {
	text := cmp.Or(shortNames[strings.ToLower(name)], name)
	for _, site := range []string{endpoint, "https://huggingface.co", "https://hf.co", "huggingface.co", "hf.co"} {
		if page, ok := strings.CutPrefix(name, site+"/"); ok {
			text = fromPage(page)
			break
		}
	}
	match := referencePattern.FindStringSubmatch(text)
	if match == nil || strings.Contains(text, "..") || strings.Contains(match[1], "--") {
		return reference{}, fmt.Errorf("%w %q: give ORG/NAME[:QUANT][@REVISION], an address on the hub, or a short name such as qwen3.5:9b", ErrBadName, name)
	}
	r := reference{match[1], match[2], cmp.Or(match[3], mainRevision)}
	if r.quant == "latest" { // Ollama's clients add it
		r.quant = ""
	}
	return r, nil
}

// fromPage rewrites ORG/NAME[/tree|blob|resolve/REVISION[/FILE]] as a reference.
func fromPage(page string) string {
	page, _, _ = strings.Cut(page, "?")
	parts := strings.Split(strings.TrimSuffix(page, "/"), "/")
	if len(parts) < 4 || !slices.Contains([]string{"tree", "blob", "resolve"}, parts[2]) {
		return strings.Join(parts, "/")
	}
	r := reference{repo: parts[0] + "/" + parts[1]}
	r.revision, _ = url.PathUnescape(parts[3])
	if path.Ext(page) == ggufSuffix {
		r.quant = stem(page)
	}
	return r.String()
}
