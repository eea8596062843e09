package main

import (
	"cmp"
	"strings"
	"testing"
)

// Each case is a request and its route. The files under the key "" exist in the document root.
var recipeRoutes = map[string]map[string]string{
	"Nextcloud": {
		"":                             "index.php remote.php core/legacy.php data/a.png dist/a.js .well-known/acme-challenge/a",
		"GET /apps/files/?dir=a":       "run /index.php /apps/files/ ?dir=a",
		"PROPFIND /remote.php/dav/.a":  "run /remote.php /dav/.a",
		"GET /core/legacy.php":         "run /index.php /core/legacy.php",
		"PROPFIND /.well-known/caldav": "301 /remote.php/dav/",
		"GET /.well-known/webfinger?a": "301 /index.php/.well-known/webfinger?a",
		"GET /data/a.png":              "404",
		"GET /dist/a.js":               "send /dist/a.js text/javascript",

		"GET /.well-known/acme-challenge/a": "send /.well-known/acme-challenge/a text/plain",
	},
	"Drupal": {
		"": "index.php update.php sites/default/settings.php sites/default/private/a.png core/core.services.yml",

		"GET /sites/default/files/styles/a.png?itok=1": "run /index.php ?itok=1",
		"GET /update.php/selection":                    "run /update.php /selection",
		"GET /sites/default/settings.php":              "404",
		"GET /sites/default/private/a.png":             "404",
		"GET /core/core.services.yml":                  "run /index.php",
	},
	"Magento": {
		"":                            "index.php get.php static.php static/a.css media/customer/a.png media/shell.php",
		"GET /static/version12/a.css": "send /static/a.css text/css",
		"GET /static/b/c.css":         "run /static.php ?resource=b%2Fc.css",
		"GET /media/catalog/a.jpg":    "run /get.php",
		"GET /media/customer/a.png":   "404",
		"GET /media/shell.php":        "run /get.php",
		"GET /checkout/cart":          "run /index.php",
	},
}

func TestDocumentedRecipesRouteRequests(t *testing.T) {
	captureHTTPLog(t)
	page := readManual(t, "docs/from-php-fpm.md")
	for name, routes := range recipeRoutes {
		t.Run(name, func(t *testing.T) {
			b := newConfigBuilder()
			b.Entrypoint = t.TempDir()
			for file := range strings.FieldsSeq(routes[""]) {
				writeTestFile(t, b.Entrypoint+"/"+file, file)
			}
			writeTestFile(t, b.Entrypoint+"/rapira.toml", strings.Join(findMatches(page, "(?s)^### "+name+"\n\n```toml\n(.*?)^```"), ""))
			err := b.readFile(b.Entrypoint+"/rapira.toml", "")
			rel, releaseErr := resolveRelease(&b.config)
			if err := cmp.Or(err, releaseErr); err != nil {
				t.Fatal(err)
			}
			rt := newRouter(&b.config, rel)
			for request, expected := range routes {
				if request == "" {
					continue
				}
				if got := describeRoute(&rt, request); got != expected {
					t.Errorf("%s: got %q, expected %q", request, got, expected)
				}
			}
		})
	}
}
