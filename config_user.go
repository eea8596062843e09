package main

import (
	"errors"
	"fmt"
	"math"
	"os/user"
	"slices"
	"strconv"
)

// resolveCredentials sets Credentials from supervisor.user and supervisor.group. uid and gid are the master's.
func (b *configBuilder) resolveCredentials(rootNeedsUser bool, uid, gid int) error {
	switch {
	case b.user == "" && b.group != "":
		return b.errorf("supervisor.group", "needs supervisor.user too")
	case b.user == "" && uid == 0 && rootNeedsUser:
		return errors.New("started as root: name the user that PHP runs as with --user or supervisor.user (root is allowed)")
	case b.user == "":
		return nil
	}
	creds, err := lookupCredentials(b.user)
	if err != nil {
		return b.errorf("supervisor.user", "%v", err)
	}
	if b.group != "" {
		if creds.GID, err = lookupGroupID(b.group); err != nil {
			return b.errorf("supervisor.group", "%v", err)
		}
	}
	switch {
	case creds.UID == uid && (b.group == "" || creds.GID == gid):
		return nil
	case uid != 0 && creds.UID != uid:
		return b.errorf("supervisor.user", "only root can run PHP as another user (%q)", b.user)
	case uid != 0:
		return b.errorf("supervisor.group", "only root can run PHP as another group (%q)", b.group)
	}
	if !slices.Contains(creds.Groups, creds.GID) {
		creds.Groups = append(creds.Groups, creds.GID)
	}
	b.Credentials = creds
	return nil
}

// parseNumericID resolves "root" or a decimal id, neither of which needs /etc/passwd or /etc/group.
func parseNumericID(name string) (int, bool) {
	if name == "root" {
		return 0, true
	}
	id, err := strconv.ParseUint(name, 10, 32)
	return int(id), err == nil && id != math.MaxUint32 // to setresuid, -1 means "no change"
}

func lookupCredentials(name string) (*credentials, error) {
	var entry *user.User
	var err error
	if id, isNumeric := parseNumericID(name); !isNumeric {
		if entry, err = user.Lookup(name); err != nil {
			return nil, fmt.Errorf("cannot find the user %.80q", name)
		}
	} else if entry, err = user.LookupId(strconv.Itoa(id)); err != nil {
		return &credentials{UID: id, GID: id}, nil
	}
	groups, err := entry.GroupIds()
	if err != nil {
		return nil, fmt.Errorf("cannot list the groups of %q: %w", name, err)
	}
	// On Linux, os/user gives every id in decimal.
	found := &credentials{Name: entry.Username, Home: entry.HomeDir}
	found.UID, _ = strconv.Atoi(entry.Uid)
	found.GID, _ = strconv.Atoi(entry.Gid)
	for _, group := range groups {
		id, _ := strconv.Atoi(group)
		found.Groups = append(found.Groups, id)
	}
	return found, nil
}

func lookupGroupID(name string) (int, error) {
	if id, isNumeric := parseNumericID(name); isNumeric {
		return id, nil
	}
	group, err := user.LookupGroup(name)
	if err != nil {
		return 0, fmt.Errorf("cannot find the group %.80q", name)
	}
	return strconv.Atoi(group.Gid)
}
