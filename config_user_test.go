package main

import (
	"fmt"
	"os/exec"
	"reflect"
	"slices"
	"strings"
	"testing"
)

func TestCredentialsChangeRequiresRoot(t *testing.T) {
	const unknownID = 3999001 // in no /etc/passwd
	tests := []struct {
		user, group   string
		masterID      int
		expected      *credentials
		expectedError string
	}{
		{masterID: unknownID},
		{user: "root"},
		{user: "0", group: "root"},
		{user: "3999001", masterID: unknownID},
		{user: "3999001", group: "3999001", masterID: unknownID},
		{user: "3999001", expected: &credentials{UID: unknownID, GID: unknownID, Groups: []int{unknownID}}},
		{user: "3999001", group: "7", expected: &credentials{UID: unknownID, GID: 7, Groups: []int{7}}},
		{expectedError: "started as root: name the user"},
		{group: "7", expectedError: "supervisor.group: needs supervisor.user"},
		{user: "root", masterID: unknownID, expectedError: "supervisor.user: only root can"},
		{user: "3999001", group: "7", masterID: unknownID, expectedError: "supervisor.group: only root can"},
		{user: "no such user", expectedError: `supervisor.user: cannot find the user "no such user"`},
		{user: "-1", expectedError: "supervisor.user: cannot find"},
		{user: "4294967295", expectedError: "supervisor.user: cannot find"},
		{user: "4294967296", expectedError: "supervisor.user: cannot find"},
		{user: "root", group: "no such group", expectedError: "supervisor.group: cannot find"},
	}
	for _, test := range tests {
		b := &configBuilder{user: test.user, group: test.group}
		err := b.resolveCredentials(true, test.masterID, test.masterID)
		if (err == nil) != (test.expectedError == "") || !strings.Contains(fmt.Sprint(err), test.expectedError) || !reflect.DeepEqual(b.Credentials, test.expected) {
			t.Errorf("%+v: got %+v, %v", test, b.Credentials, err)
		}
	}
}

func TestNamedUserCredentialsMatchIDCommand(t *testing.T) {
	b := &configBuilder{user: "nobody"}
	if err := b.resolveCredentials(true, 0, 0); err != nil {
		t.Fatal(err)
	}
	for flag, got := range map[string][]int{"-u": {b.Credentials.UID}, "-g": {b.Credentials.GID}, "-G": b.Credentials.Groups} {
		output, err := exec.Command("id", flag, "nobody").Output()
		if expected := strings.Fields(string(output)); err != nil || fmt.Sprint(got) != fmt.Sprint(expected) {
			t.Errorf("id %s: got %v, expected %v (%v)", flag, got, expected, err)
		}
	}

	other := &configBuilder{user: "nobody", group: "root"}
	if err := other.resolveCredentials(true, 0, 0); err != nil {
		t.Fatal(err)
	}
	if got := other.Credentials; got.Name != "nobody" || got.GID != 0 || !slices.Contains(got.Groups, b.Credentials.GID) {
		t.Errorf("with another group: got %+v", got)
	}
}
