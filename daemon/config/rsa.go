package config

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"

	"github.com/BurntSushi/toml"
)

// RSA configures recursive self-aggregation.
type RSA struct {
	AllowCode bool                `toml:"allow_code"`
	Aliases   map[string]RSAAlias `toml:"aliases"`
}

// RSAAlias is a model name whose replies are made by aggregation.
type RSAAlias struct {
	Model     string `toml:"model"`
	Upstream  string `toml:"upstream"`
	APIKey    string `toml:"api_key"`
	Tokenizer string `toml:"tokenizer"`
	Context   int    `toml:"context"`
	RSASettings
}

// ModelBehind follows the default, and an alias that aggregates on this machine, to the name
// of a model. That is empty if the settings leave the choice open.
func (c Config) ModelBehind(name string) string {
	for range 2 { // an alias may leave its model to the default, which may be an alias
		name = cmp.Or(name, c.DefaultModel)
		if alias, ok := c.RSA.Aliases[name]; ok && alias.Upstream == "" {
			name = alias.Model
		}
	}
	return name
}

// RSASettings are given by an alias, or by a request's "rsa" object. What is
// nil or empty is left to the default.
type RSASettings struct {
	N         *int   `toml:"n" json:"n,omitempty"`
	K         *int   `toml:"k" json:"k,omitempty"`
	T         *int   `toml:"t" json:"t,omitempty"`
	Tail      *int   `toml:"tail" json:"tail,omitempty"`
	Budget    *int   `toml:"budget" json:"budget,omitempty"`
	Selection string `toml:"selection" json:"selection,omitempty"`
	Verifier  string `toml:"verifier" json:"verifier,omitempty"`
}

// Or fills in what s leaves open. An inherited K yields to a smaller N.
func (s RSASettings) Or(defaults RSASettings) RSASettings {
	if s.N != nil && defaults.K != nil {
		defaults.K = new(min(*defaults.K, *s.N))
	}
	return RSASettings{
		cmp.Or(s.N, defaults.N), cmp.Or(s.K, defaults.K), cmp.Or(s.T, defaults.T),
		cmp.Or(s.Tail, defaults.Tail), cmp.Or(s.Budget, defaults.Budget),
		cmp.Or(s.Selection, defaults.Selection), cmp.Or(s.Verifier, defaults.Verifier),
	}
}

// OrDefaults fills in all but Tail and Budget, whose defaults depend on the context.
func (s RSASettings) OrDefaults() RSASettings {
	return s.Or(RSASettings{N: new(16), K: new(4), T: new(2), Selection: "auto", Verifier: "off"})
}

// Check names every setting that is out of range, as a key of the given table.
func (s RSASettings) Check(table string) error {
	s = s.OrDefaults()
	oneOf := func(key, value string, choices ...string) error {
		if slices.Contains(choices, value) {
			return nil
		}
		return fmt.Errorf("%s.%s is %q; it must be one of %s", table, key, value, strings.Join(choices, ", "))
	}
	return errors.Join(
		cmp.Or(within(table+".n", s.N, 1, 64), within(table+".k", s.K, 1, *s.N)),
		within(table+".t", s.T, 1, 16),
		within(table+".tail", s.Tail, 0, 1<<20),
		within(table+".budget", s.Budget, 1, 1<<20),
		oneOf("selection", s.Selection, "auto", "majority", "final_agg", "sample"),
		oneOf("verifier", s.Verifier, "off", "math", "code", "auto"),
	)
}

// check takes the names that stand for models already.
func (r RSA) check(taken map[string]string) error {
	var errs []error
	for _, name := range slices.Sorted(maps.Keys(r.Aliases)) {
		a, table := r.Aliases[name], toml.Key{"rsa", "aliases", name}.String()
		errs = append(errs, a.Check(table), within(table+".context", &a.Context, 0, 1<<30))
		upstream, err := url.Parse(a.Upstream)
		switch {
		case name == "" || taken[name] != "":
			errs = append(errs, fmt.Errorf("%s needs a name that no model has", table))
		case a.Verifier == "code" && !r.AllowCode:
			errs = append(errs, fmt.Errorf(`%s.verifier is "code", which needs rsa.allow_code = true`, table))
		case a.Upstream == "" && (a.APIKey != "" || a.Tokenizer != "" || a.Context != 0):
			errs = append(errs, fmt.Errorf("%s has no upstream, so it takes no api_key, tokenizer or context", table))
		case a.Upstream != "" && (err != nil || upstream.Host == "" || upstream.Scheme != "http" && upstream.Scheme != "https"):
			errs = append(errs, fmt.Errorf(`%s.upstream is %q; it must be a URL like "http://127.0.0.1:8000/v1"`, table, a.Upstream))
		}
	}
	return errors.Join(errs...)
}
