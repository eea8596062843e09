package main

import (
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// lowerGroups lists, for each group of files, the groups directly below it. A file's group is
// the first word of its name. A group may use itself and, transitively, the groups below it.
var lowerGroups = map[string][]string{
	"sys":        {},
	"log":        {"sys"},
	"config":     {"log"},
	"http":       {"config"},
	"ipc":        {"http"},
	"conn":       {"ipc"},
	"worker":     {"conn"},
	"pool":       {"ipc"},
	"supervisor": {"pool"},
	"master":     {"supervisor"},
	"cli":        {"master"},
	"main":       {"cli", "worker"},
}

const maxStructFields = 30

func getFileGroup(name string) string {
	group, _, _ := strings.Cut(strings.TrimSuffix(name, ".go"), "_")
	if group == "signals" {
		return "master"
	}
	return group
}

func mayUseGroup(user, used string) bool {
	return user == used || slices.ContainsFunc(lowerGroups[user], func(lower string) bool { return mayUseGroup(lower, used) })
}

// parseSourceFiles parses the files that match pattern, without tests.
func parseSourceFiles(t *testing.T, fileSet *token.FileSet, pattern string) (files []*ast.File) {
	t.Helper()
	names, _ := filepath.Glob(pattern)
	for _, name := range names {
		if strings.HasSuffix(name, "_test.go") {
			continue
		}
		file, err := parser.ParseFile(fileSet, name, nil, 0)
		if err != nil {
			t.Fatal(err)
		}
		files = append(files, file)
	}
	return files
}

func TestFileGroupsUseOnlyLowerGroups(t *testing.T) {
	fileSet := token.NewFileSet()
	files := parseSourceFiles(t, fileSet, "*.go")
	info := &types.Info{Uses: map[*ast.Ident]types.Object{}}
	// Without an importer every import is an error, but references within this package are still resolved.
	checker := types.Config{Error: func(error) {}}
	pkg, _ := checker.Check("main", fileSet, files, info)

	for _, file := range files {
		if name := fileSet.File(file.Pos()).Name(); lowerGroups[getFileGroup(name)] == nil {
			t.Errorf("%s belongs to no group", name)
		}
	}
	crossGroupCount := 0
	for ident, object := range info.Uses {
		if object.Pkg() != pkg || object == pkg.Scope().Lookup("version") {
			continue
		}
		use, definition := fileSet.Position(ident.Pos()), fileSet.Position(object.Pos())
		user, used := getFileGroup(use.Filename), getFileGroup(definition.Filename)
		if user != used {
			crossGroupCount++
		}
		if !mayUseGroup(user, used) {
			t.Errorf("%s uses %s of %s, but group %s is not below group %s", use, ident.Name, definition.Filename, used, user)
		}
	}
	if crossGroupCount < 500 {
		t.Errorf("the type checker resolved only %d references between groups", crossGroupCount)
	}
}

func TestStructsHaveAtMost30Fields(t *testing.T) {
	fileSet := token.NewFileSet()
	for _, file := range append(parseSourceFiles(t, fileSet, "*.go"), parseSourceFiles(t, fileSet, "phpembed/*.go")...) {
		for node := range ast.Preorder(file) {
			if s, ok := node.(*ast.StructType); ok && s.Fields.NumFields() > maxStructFields {
				t.Errorf("%s: the struct has %d fields, and the limit is %d", fileSet.Position(s.Pos()), s.Fields.NumFields(), maxStructFields)
			}
		}
	}
}
