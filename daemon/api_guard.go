package daemon

import (
	"crypto/sha256"
	"crypto/subtle"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"

	"github.com/gofiber/fiber/v2"

	"twofold/daemon/config"
	"twofold/daemon/wire"
)

// guard keeps web pages and strangers out, before any work is done.
func guard(settings func() config.Config) fiber.Handler {
	return func(c *fiber.Ctx) error {
		api := settings().API
		// Not c.Hostname, which believes X-Forwarded-Host.
		host, origin := string(c.Request().Header.Host()), c.Get(fiber.HeaderOrigin)
		local := isLoopback(c.Context().LocalAddr())
		if !hostAllowed(host, api.AllowedHosts, local) {
			return forbidden("the host %q is not allowed; add its name to api.allowed_hosts in config.toml", host)
		}
		if origin != "" && origin != "http://"+host {
			if !listed(api.AllowedOrigins, origin) {
				return forbidden("requests from this web page are not allowed; add its origin to api.allowed_origins in config.toml")
			}
			c.Set(fiber.HeaderAccessControlAllowOrigin, origin)
			c.Vary(fiber.HeaderOrigin)
		}
		if c.Method() == fiber.MethodOptions {
			c.Set(fiber.HeaderAccessControlAllowMethods, "GET, HEAD, POST, DELETE")
			c.Set(fiber.HeaderAccessControlAllowHeaders, c.Get(fiber.HeaderAccessControlRequestHeaders))
			c.Set(fiber.HeaderAccessControlMaxAge, "600")
			return c.SendStatus(fiber.StatusNoContent)
		}
		switch {
		case isPublic(c), local && len(api.Keys) == 0, hasKey(c, api.Keys):
			return c.Next()
		case len(api.Keys) == 0:
			return unauthorised(c, "requests from other machines need an API key, and none is set; add one to api.keys in config.toml")
		}
		return unauthorised(c, "the API key is missing or wrong; send it as Authorization: Bearer KEY, or as x-api-key")
	}
}

func forbidden(format string, args ...any) error {
	return &wire.Problem{Status: fiber.StatusForbidden, Code: "forbidden", Message: fmt.Sprintf(format, args...)}
}

func unauthorised(c *fiber.Ctx, message string) error {
	c.Set(fiber.HeaderWWWAuthenticate, "Bearer")
	return &wire.Problem{Status: fiber.StatusUnauthorized, Code: "invalid_api_key", Message: message}
}

func isLoopback(address net.Addr) bool {
	tcp, ok := address.(*net.TCPAddr)
	return ok && tcp.IP.IsLoopback()
}

// hostAllowed stops DNS rebinding, in which a page reaches a loopback port
// under its own name. Elsewhere the key does that, and names are many.
func hostAllowed(host string, allowed []string, local bool) bool {
	name, _, err := net.SplitHostPort(host)
	if err != nil {
		name = strings.Trim(host, "[]")
	}
	name = strings.TrimSuffix(strings.ToLower(name), ".")
	address, _ := netip.ParseAddr(name)
	return !local || name == "localhost" || address.IsLoopback() || address.IsUnspecified() || listed(allowed, name) || listed(allowed, host)
}

// listed lets a final * in an entry stand for the rest, where it follows a whole scheme or host.
func listed(entries []string, value string) bool {
	return slices.ContainsFunc(entries, func(entry string) bool {
		if start, wild := strings.CutSuffix(entry, "*"); wild && (start == "" || strings.HasSuffix(start, "://") || strings.HasSuffix(start, ":")) {
			return strings.HasPrefix(value, start)
		}
		return strings.EqualFold(strings.TrimSuffix(entry, "/"), value)
	})
}

// isPublic is true of what tells nothing: the health check and the dashboard's static files.
func isPublic(c *fiber.Ctx) bool {
	path := c.Path()
	return (c.Method() == fiber.MethodGet || c.Method() == fiber.MethodHead) &&
		(path == "/" || path == "/health" || path == "/dashboard" || strings.HasPrefix(path, "/dashboard/"))
}

func hasKey(c *fiber.Ctx, keys []string) bool {
	offered := []string{c.Get("X-Api-Key")}
	if scheme, token, _ := strings.Cut(c.Get(fiber.HeaderAuthorization), " "); strings.EqualFold(scheme, "Bearer") {
		offered = append(offered, strings.TrimSpace(token))
	}
	return slices.ContainsFunc(keys, func(key string) bool {
		return slices.ContainsFunc(offered, func(token string) bool {
			want, got := sha256.Sum256([]byte(key)), sha256.Sum256([]byte(token))
			return token != "" && subtle.ConstantTimeCompare(want[:], got[:]) == 1
		})
	})
}

// refuseOtherPages adds to the app's guard: a page that may chat still may not steer.
func refuseOtherPages(c *fiber.Ctx) error {
	if origin := c.Get(fiber.HeaderOrigin); origin != "" && origin != "http://"+string(c.Request().Host()) {
		return fiber.NewError(fiber.StatusForbidden, "this route is closed to web pages other than the dashboard")
	}
	return c.Next()
}
