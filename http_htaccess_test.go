package main

import (
	"strings"
	"testing"
)

func TestHtaccessVerdicts(t *testing.T) {
	for expected, texts := range map[htaccessVerdict][]string{
		htaccessDenies: {
			"Require all denied", "deny from all\n", "Order Deny,Allow\r\n\tDENY  FROM\tALL\r\n", "\uFEFFRequire all denied\nSatisfy All",
			"<IfModule mod_authz_core.c>\nRequire all denied\n</IfModule>\n<IfModule !mod_authz_core.c>\nDeny from all\n</IfModule>",
			"<IfVersion >= 2.4>\nRequire all denied\n</IfVersion>", "<Files \"*\">\n<IfModule authz_core_module>\nRequire all denied",
			"<Files a>\n<IfModule mod_authz_core.c>\n</IfModule>\n</Files>\nRequire all denied",
			"<Files ~ \"^.*\">\nDeny from all\n</Files>",
			"<FilesMatch \".*\">\nDeny from all\n</FilesMatch>", "<FilesMatch \"^.+$\">\nDeny from all\n</FilesMatch>", "<Files *.*>\nDeny from all\n</Files>",
			"Order Deny,Allow\nDeny from All\nAllow from None", "Allow from none\nDeny from all", "Order Allow,Deny",
			"# private\rRequire\u00a0all denied\r",
			"# Allow from all\nRequire all denied", "<RequireAll>\nRequire all denied\nRequire not ip 192.0.2.1\n</RequireAll>",
		},
		htaccessInherits: {
			"", "# Require all denied", "RewriteEngine On\nRewriteRule .* - [F]", "Deny from 192.0.2.1", "Order Deny,Allow",
			"<Files *.php>\nDeny from all\n</Files>", "<Limit POST>\nDeny from all\n</Limit>", "<If \"true\">\nRequire all denied\n</If>",
			"<Files \".*\">\nRequire all denied\n</Files>", "<Files .*>\nOrder Allow,Deny\nDeny from all\n</Files>", "Allow from none",
			"<IfModule !mod_rewrite.c>\nRequire all denied\n</IfModule>",
			"<FilesMatch \"\\.php$\">\n<IfModule mod_authz_core.c>\n</IfModule>\nRequire all denied\n</FilesMatch>",
		},
		htaccessGrants: {
			"Require all granted", "Require valid-user", "Deny from all\nAllow from 192.0.2.1",
			"Order Allow,Deny\nAllow from all", "Deny from all\nAllow from none 192.0.2.1",
			"Require all denied\n<FilesMatch \"\\.css$\">\nRequire all granted\n</FilesMatch>",
		},
	} {
		for _, text := range texts {
			if got, err := parseHtaccess(strings.NewReader(text)); got != expected || err != nil {
				t.Errorf("%q: got %d, %v, expected %d", text, got, err, expected)
			}
		}
	}
}
