package phpembed

import (
	"cmp"
	"debug/elf"
	"go/build"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// layerNames lists the file name prefixes from the lowest layer to the highest.
var layerNames = []string{"base", "hook", "sapi", "mode", "engine"}

func getLayerIndex(file string) int {
	return slices.IndexFunc(layerNames, func(name string) bool { return strings.HasPrefix(file, name) })
}

// compileSymbols compiles file, and returns the symbol table of its object file.
func compileSymbols(t *testing.T, file string, flags []string) []elf.Symbol {
	objectPath := filepath.Join(t.TempDir(), "object.o")
	args := slices.Concat(strings.Fields(cmp.Or(os.Getenv("CC"), "cc")), flags, []string{"-O0", "-g0", "-c", "-o", objectPath, file})
	if output, err := exec.Command(args[0], args[1:]...).CombinedOutput(); err != nil {
		t.Fatalf("compile %s: %v\n%s", file, err, output)
	}
	object, err := elf.Open(objectPath)
	if err != nil {
		t.Fatal(err)
	}
	defer object.Close()
	symbols, err := object.Symbols()
	if err != nil {
		t.Fatal(err)
	}
	return symbols
}

func TestCFilesUseOnlyLowerLayersWithoutCycles(t *testing.T) {
	pkg, err := build.ImportDir(".", 0)
	if err != nil {
		t.Fatal(err)
	}
	flags := append(strings.Fields(os.Getenv("CGO_CFLAGS")), pkg.CgoCFLAGS...)
	definingFile := map[string]string{}
	usedSymbols := map[string][]string{}
	for _, file := range pkg.CFiles {
		if getLayerIndex(file) < 0 {
			t.Errorf("%s starts with none of the layer names %v", file, layerNames)
		}
		for _, symbol := range compileSymbols(t, file, flags) {
			if symbol.Section == elf.SHN_UNDEF {
				usedSymbols[file] = append(usedSymbols[file], symbol.Name)
			} else if elf.ST_BIND(symbol.Info) == elf.STB_GLOBAL {
				definingFile[symbol.Name] = file
			}
		}
	}

	dependencies := map[string][]string{}
	for file, symbols := range usedSymbols {
		for _, symbol := range symbols {
			target, ok := definingFile[symbol]
			if !ok {
				continue
			}
			dependencies[file] = append(dependencies[file], target)
			if getLayerIndex(target) > getLayerIndex(file) || strings.HasPrefix(file, "hook") && strings.HasPrefix(target, "hook") {
				t.Errorf("%s must not use %s from %s", file, symbol, target)
			}
		}
	}
	if !slices.Contains(dependencies["engine.c"], "base.c") {
		t.Fatalf("dependencies of engine.c = %v, expected base.c among them", dependencies["engine.c"])
	}

	visited := map[string]bool{}
	var findCycle func(path []string, file string)
	findCycle = func(path []string, file string) {
		if slices.Contains(path, file) {
			t.Fatalf("dependency cycle: %v", append(path, file))
		}
		if !visited[file] {
			visited[file] = true
			for _, target := range dependencies[file] {
				findCycle(append(path, file), target)
			}
		}
	}
	for _, file := range pkg.CFiles {
		findCycle(nil, file)
	}
}
