// pool.preload in classic mode. Workers report to the master which files declare and which autoload each class. The
// master passes that list to the next engine, which compiles the eligible files while OPcache is preloading.
// master_preload.go describes the records.
#include "hook.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <zend_interfaces.h>

enum { MAX_REPORTED_RECORDS = 1 << 17 };

static const char *list; // the master's records
static size_t list_length;
static HashTable reported_records;
static char outbox[RAPIRA_MAX_MESSAGE - 1];
static size_t outbox_length;
static bool has_new_code; // a file has been compiled since the last check_composer_paths

static zend_result (*next_post_startup)(void);
static zend_op_array *(*next_compile_file)(zend_file_handle *, int);
static zend_class_entry *(*next_autoload)(zend_string *, zend_string *);
static zend_ast_process_t next_ast_process;
static zif_handler real_invalidate, real_reset, real_class_alias;

void flush_preload_records(void)
{
    if (outbox_length) send_to_master(master_channel, RAPIRA_MSG_PRELOAD, outbox, outbox_length);
    outbox_length = 0;
}

// Queues a record for the master, unless this process has already reported it. An invalidation is always reported.
static void report_record(char kind, const char *name, const char *path)
{
    char record[2 * MAXPATHLEN];
    if (strlen(name) + strlen(path) + 3 > sizeof record) return;
    record[0] = kind;
    size_t length = stpcpy(stpcpy(record + 1, name) + 1, path) + 1 - record;
    if (zend_hash_num_elements(&reported_records) == MAX_REPORTED_RECORDS) zend_hash_clean(&reported_records);
    if (kind != 'I' && !zend_hash_str_add_empty_element(&reported_records, record, length)) return;
    if (outbox_length + length > sizeof outbox) flush_preload_records();
    memcpy(outbox + outbox_length, record, length);
    outbox_length += length;
}

// The state of name resolution at one statement of a file, and what the file's statements have declared so far.
struct file_scope {
    zend_string *namespace; // NULL for the global one
    HashTable imports;      // lower-case class names by lower-case alias
    zend_string *class_name;
    HashTable *dependencies; // the lower-case names that the class inherits from, and those in class_exists(NAME::class) statements
};

// Returns prefix\name in lower case.
static zend_string *join_names(zend_string *prefix, const char *name)
{
    zend_string *joined = zend_strpprintf(0, "%s%s%s", prefix ? ZSTR_VAL(prefix) : "", prefix ? "\\" : "", name);
    zend_str_tolower(ZSTR_VAL(joined), ZSTR_LEN(joined));
    return joined;
}

// Reports every named class below *slot, including conditional ones. It also removes the declaration of a class that
// was preloaded from this file, which OPcache compiles again if it was invalidated or OPcache is restarting.
static void report_declarations(zend_ast **slot, zend_string **namespace)
{
    zend_ast *ast = *slot, **children;
    uint32_t child_count;
    if (!ast) return;
    if (ast->kind == ZEND_AST_NAMESPACE) *namespace = ast->child[0] ? zend_ast_get_str(ast->child[0]) : NULL;
    if (ast->kind == ZEND_AST_CLASS && !(((zend_ast_decl *)ast)->flags & ZEND_ACC_ANON_CLASS)) {
        zend_string *name = join_names(*namespace, ZSTR_VAL(((zend_ast_decl *)ast)->name)), *path = CG(compiled_filename);
        zend_class_entry *class = CG(compiler_options) & ZEND_COMPILE_PRELOAD ? NULL : zend_hash_find_ptr(CG(class_table), name);
        report_record('D', ZSTR_VAL(name), CG(active_op_array)->type == ZEND_EVAL_CODE ? "" : ZSTR_VAL(path));
        zend_string_release(name);
        if (class && class->type == ZEND_USER_CLASS && class->ce_flags & ZEND_ACC_PRELOADED && zend_string_equals(class->info.user.filename, path)) {
            zend_ast_destroy(ast);
            *slot = NULL;
            return;
        }
    }
    if (ast->kind == ZEND_AST_CLASS || ast->kind == ZEND_AST_METHOD || ast->kind == ZEND_AST_FUNC_DECL) {
        children = &((zend_ast_decl *)ast)->child[2], child_count = 1; // the body
    } else if (ast->kind == ZEND_AST_STMT_LIST || ast->kind == ZEND_AST_IF || ast->kind == ZEND_AST_SWITCH_LIST || ast->kind == ZEND_AST_CATCH_LIST) {
        children = zend_ast_get_list(ast)->child, child_count = zend_ast_get_list(ast)->children;
    } else if (ast->kind == ZEND_AST_NAMESPACE || ast->kind == ZEND_AST_DECLARE || ast->kind == ZEND_AST_IF_ELEM || ast->kind == ZEND_AST_SWITCH ||
               ast->kind == ZEND_AST_SWITCH_CASE || ast->kind == ZEND_AST_TRY || ast->kind == ZEND_AST_CATCH) {
        children = ast->child, child_count = zend_ast_get_num_children(ast);
    } else {
        return;
    }
    for (uint32_t i = 0; i < child_count; i++) report_declarations(&children[i], namespace);
}

// PHP calls this only when it compiles a file, so it costs nothing for a file in OPcache.
static void process_ast(zend_ast *ast)
{
    if (next_ast_process) next_ast_process(ast);
    has_new_code |= CG(active_op_array)->type != ZEND_EVAL_CODE;
    report_declarations(&ast, &(zend_string *){NULL});
}

static void report_composer_paths(void)
{
    zend_class_entry *class, *loader_class = zend_hash_str_find_ptr(CG(class_table), ZEND_STRL("composer\\autoload\\classloader"));
    zval *loader, *loaders = loader_class ? zend_read_static_property(loader_class, ZEND_STRL("registeredLoaders"), true) : NULL;
    zend_function *find_file = loader_class ? zend_hash_str_find_ptr(&loader_class->function_table, ZEND_STRL("findfile")) : NULL;
    if (!find_file || !loaders || Z_TYPE_P(loaders) != IS_ARRAY) return;
    ZEND_HASH_FOREACH_VAL(Z_ARR_P(loaders), loader) {
        if (Z_TYPE_P(loader) != IS_OBJECT || !instanceof_function(Z_OBJCE_P(loader), loader_class)) continue;
        for (int i = 0; i < (int)EG(persistent_classes_count) && !EG(exception); i++) {
            Bucket *entry = &CG(class_table)->arData[i];
            if (Z_TYPE(entry->val) != IS_PTR || (class = Z_PTR(entry->val))->type != ZEND_USER_CLASS || class->ce_flags & ZEND_ACC_ANON_CLASS) continue;
            zval name, path;
            ZVAL_STR(&name, class->name);
            zend_call_known_instance_method_with_1_params(find_file, Z_OBJ_P(loader), &path, &name);
            zend_string *resolved = Z_TYPE(path) == IS_STRING ? zend_resolve_path(Z_STR(path)) : NULL;
            if (resolved && !zend_string_equals(resolved, class->info.user.filename)) report_record('D', ZSTR_VAL(entry->key), ZSTR_VAL(resolved));
            release_string(&resolved);
            zval_ptr_dtor(&path);
        }
    } ZEND_HASH_FOREACH_END();
}

// A preloaded class is never autoloaded, so nothing else would reveal that Composer now maps it to another file.
// The check runs after a script that has compiled a file, at most once per second.
void check_composer_paths(void)
{
    static time_t checked_at;
    if (!has_new_code || !list_length || CG(unclean_shutdown) || time(NULL) == checked_at) return;
    has_new_code = false;
    checked_at = time(NULL);
    call_with_bailout_guard(report_composer_paths);
}

// Reports whether a method of class has run, or its static properties have been accessed, in this request.
static bool is_class_used(zend_class_entry *class)
{
    zend_op_array *method;
    ZEND_HASH_FOREACH_PTR(&class->function_table, method) {
        if (method->type == ZEND_USER_FUNCTION && method->scope == class && RUN_TIME_CACHE(method)) return true;
    } ZEND_HASH_FOREACH_END();
    return class->default_static_members_count && CE_STATIC_MEMBERS(class);
}

static zend_string *(*next_resolve_path)(zend_string *);
static uint32_t repeated_include_count; // a running total

// include_once and require_once call this even for a file that the request has already included.
static zend_string *resolve_path_hook(zend_string *path)
{
    zend_string *resolved = next_resolve_path(path);
    repeated_include_count += resolved && EG(active) && zend_hash_exists(&EG(included_files), resolved);
    return resolved;
}

static uint32_t count_includes(void)
{
    return zend_hash_num_elements(&EG(included_files)) + repeated_include_count;
}

// A preloaded class is never passed to an autoloader. So a class is ineligible if its autoloader includes a
// second file, even one that is already included, or initializes the class.
static zend_class_entry *autoload_class(zend_string *name, zend_string *lower_name)
{
    static uint32_t attributed_count; // a running total of the files that finished calls have included
    uint32_t initial_count = count_includes() - attributed_count;
    zend_class_entry *class = next_autoload(name, lower_name);
    uint32_t file_count = count_includes() - attributed_count - initial_count;
    attributed_count += file_count;
    if (!class || class->type != ZEND_USER_CLASS) return class;
    bool is_eligible = file_count == 1 && zend_string_equals_ci(class->name, lower_name) && !is_class_used(class);
    report_record(is_eligible ? 'A' : 'D', ZSTR_VAL(lower_name), is_eligible ? ZSTR_VAL(class->info.user.filename) : "");
    return class;
}

static ZEND_NAMED_FUNCTION(invalidate_hook)
{
    real_invalidate(INTERNAL_FUNCTION_PARAM_PASSTHRU);
    if (Z_TYPE_P(return_value) != IS_TRUE) return;
    zend_string *path = Z_STR_P(ZEND_CALL_ARG(execute_data, 1)), *resolved = zend_resolve_path(path);
    report_record('I', "", ZSTR_VAL(resolved ? resolved : path));
    release_string(&resolved);
    flush_preload_records();
}

static ZEND_NAMED_FUNCTION(reset_hook)
{
    real_reset(INTERNAL_FUNCTION_PARAM_PASSTHRU);
    if (Z_TYPE_P(return_value) == IS_TRUE) report_record('I', "", "");
    flush_preload_records();
}

// An alias is a declaration of its name, and fails if that name is preloaded.
static ZEND_NAMED_FUNCTION(class_alias_hook)
{
    real_class_alias(INTERNAL_FUNCTION_PARAM_PASSTHRU);
    if (ZEND_NUM_ARGS() < 2 || Z_TYPE_P(ZEND_CALL_ARG(execute_data, 2)) != IS_STRING) return;
    const char *alias = Z_STRVAL_P(ZEND_CALL_ARG(execute_data, 2));
    zend_string *name = join_names(NULL, alias + (alias[0] == '\\'));
    report_record('D', ZSTR_VAL(name), "");
    zend_string_release(name);
}

// Adds the classes of a ZEND_AST_USE or ZEND_AST_GROUP_USE to scope->imports.
static void add_imports(zend_ast *use, struct file_scope *scope)
{
    zend_string *prefix = use->kind == ZEND_AST_GROUP_USE ? zend_ast_get_str(use->child[0]) : NULL;
    zend_ast_list *elements = zend_ast_get_list(prefix ? use->child[1] : use);
    for (uint32_t i = 0; i < elements->children; i++) {
        if ((use->attr ? use->attr : elements->child[i]->attr) != ZEND_SYMBOL_CLASS) continue;
        zend_ast *name = elements->child[i]->child[0], *alias = elements->child[i]->child[1];
        const char *text = ZSTR_VAL(zend_ast_get_str(alias ? alias : name)), *separator = strrchr(text, '\\');
        zend_string *key = join_names(NULL, separator ? separator + 1 : text);
        zval import;
        ZVAL_STR(&import, join_names(prefix, ZSTR_VAL(zend_ast_get_str(name))));
        zend_hash_update(&scope->imports, key, &import);
        zend_string_release(key);
    }
}

// Resolves a class name, or each name of a ZEND_AST_NAME_LIST, and adds it to scope->dependencies. ast may be NULL.
static void add_dependencies(zend_ast *ast, struct file_scope *scope)
{
    if (!ast) return;
    if (ast->kind == ZEND_AST_NAME_LIST) {
        for (uint32_t i = 0; i < zend_ast_get_list(ast)->children; i++) add_dependencies(zend_ast_get_list(ast)->child[i], scope);
        return;
    }
    const char *text = ZSTR_VAL(zend_ast_get_str(ast));
    size_t alias_length = strcspn(text, "\\");
    zend_string *key = zend_string_alloc(alias_length, false), *name;
    zend_str_tolower_copy(ZSTR_VAL(key), text, alias_length);
    zval *import = ast->attr == ZEND_NAME_NOT_FQ ? zend_hash_find(&scope->imports, key) : NULL;
    if (!import) name = join_names(ast->attr == ZEND_NAME_FQ ? NULL : scope->namespace, text);
    else name = text[alias_length] ? join_names(Z_STR_P(import), text + alias_length + 1) : zend_string_copy(Z_STR_P(import));
    zend_hash_add_empty_element(scope->dependencies, name);
    zend_string_release(name);
    zend_string_release(key);
}

// Adds the parent, interfaces and traits of class, without which OPcache cannot link it.
static void add_inherited_dependencies(zend_ast_decl *class, struct file_scope *scope)
{
    add_dependencies(class->child[0], scope);
    add_dependencies(class->child[1], scope);
    zend_ast_list *members = zend_ast_get_list(class->child[2]);
    for (uint32_t i = 0; i < members->children; i++) {
        if (members->child[i]->kind == ZEND_AST_USE_TRAIT) add_dependencies(members->child[i]->child[0], scope);
    }
}

// Accepts the statement class_exists(NAME::class), with which Symfony and others declare a dependency for preloading.
static bool check_call(zend_ast *call, struct file_scope *scope)
{
    zend_ast *function = call->child[0], *arguments = call->child[1];
    if (function->kind != ZEND_AST_ZVAL || Z_TYPE_P(zend_ast_get_zval(function)) != IS_STRING ||
        !zend_string_equals_literal(zend_ast_get_str(function), "class_exists") ||
        arguments->kind != ZEND_AST_ARG_LIST || zend_ast_get_list(arguments)->children != 1) return false;
    zend_ast *argument = zend_ast_get_list(arguments)->child[0];
    zend_ast *class = argument->kind == ZEND_AST_CLASS_NAME ? argument->child[0] : NULL;
    if (!class || class->kind != ZEND_AST_ZVAL || Z_TYPE_P(zend_ast_get_zval(class)) != IS_STRING) return false;
    add_dependencies(class, scope);
    return true;
}

// Returns false if ast has any effect besides the declaration of one class and of its dependencies.
static bool check_statement(zend_ast *ast, struct file_scope *scope)
{
    if (!ast) return true;
    switch (ast->kind) {
    case ZEND_AST_STMT_LIST:
        for (uint32_t i = 0; i < zend_ast_get_list(ast)->children; i++) {
            if (!check_statement(zend_ast_get_list(ast)->child[i], scope)) return false;
        }
        return true;
    case ZEND_AST_NAMESPACE:
        scope->namespace = ast->child[0] ? zend_ast_get_str(ast->child[0]) : NULL;
        zend_hash_clean(&scope->imports);
        return check_statement(ast->child[1], scope);
    case ZEND_AST_DECLARE:
        return !ast->child[1];
    case ZEND_AST_USE:
    case ZEND_AST_GROUP_USE:
        add_imports(ast, scope);
        return true;
    case ZEND_AST_CALL:
        return check_call(ast, scope);
    case ZEND_AST_CLASS:
        if (scope->class_name) return false;
        scope->class_name = join_names(scope->namespace, ZSTR_VAL(((zend_ast_decl *)ast)->name));
        add_inherited_dependencies((zend_ast_decl *)ast, scope);
        return true;
    default:
        return false;
    }
}

// Reports whether the file at path only declares the class name, and fills dependencies. The file may have changed
// since a worker reported it.
static bool check_file(const char *name, const char *path, HashTable *dependencies)
{
    php_stream *stream = php_stream_open_wrapper(path, "rb", STREAM_OPEN_FOR_INCLUDE, NULL);
    if (!stream) return false;
    zend_string *code = php_stream_copy_to_mem(stream, PHP_STREAM_COPY_ALL, false), *filename = zend_string_init(path, strlen(path), false);
    php_stream_close(stream);
    zend_arena *arena;
    zend_ast *ast = code ? zend_compile_string_to_ast(code, &arena, filename) : NULL;
    zend_clear_exception();
    struct file_scope scope = {.dependencies = dependencies};
    zend_hash_init(&scope.imports, 0, NULL, ZVAL_PTR_DTOR, false);
    bool is_eligible = check_statement(ast, &scope) && scope.class_name && strcmp(ZSTR_VAL(scope.class_name), name) == 0;
    zend_hash_destroy(&scope.imports);
    zend_ast_destroy(ast);
    if (ast) zend_arena_destroy(arena);
    release_string(&scope.class_name);
    release_string(&code);
    release_string(&filename);
    return is_eligible;
}

struct candidate {
    const char *path;
    char version[64]; // in the format of formatFileVersion in master_watch.go
    HashTable dependencies;
};

// Adds the eligible classes of list to candidates by name. Their memory is freed with the preloading request.
static void collect_candidates(HashTable *candidates)
{
    for (const char *record = list, *path; record < list + list_length; record = path + strlen(path) + 1) {
        const char *name = record + 1;
        char resolved[MAXPATHLEN];
        struct stat status;
        path = name + strlen(name) + 1;
        if (path[0] != '/') continue;
        if (stat(path, &status) < 0) {
            if (errno == ENOENT) report_record('G', name, path);
            continue;
        }
        if (record[0] != 'A' || !realpath(path, resolved) || strcmp(resolved, path) != 0) continue;
        size_t record_length = path + strlen(path) + 1 - record;
        char *declaration = estrndup(record, record_length);
        declaration[0] = 'D';
        if (zend_hash_str_exists(&reported_records, declaration, record_length)) continue; // the user's script has compiled it

        struct candidate *candidate = ecalloc(1, sizeof *candidate);
        candidate->path = path;
        if (zend_ini_parse_bool(find_ini_entry("opcache.validate_timestamps")->value)) {
            snprintf(candidate->version, sizeof candidate->version, "%lu %ld %ld %ld", (unsigned long)status.st_ino, (long)status.st_size,
                     (long)status.st_mtim.tv_sec, (long)status.st_mtim.tv_nsec);
        }
        zend_hash_init(&candidate->dependencies, 0, NULL, NULL, false);
        if (check_file(name, path, &candidate->dependencies)) zend_hash_str_add_ptr(candidates, name, strlen(name), candidate);
    }
}

static int remove_if_dependency_is_missing(zval *entry, void *candidates)
{
    zend_string *name;
    ZEND_HASH_FOREACH_STR_KEY(&((struct candidate *)Z_PTR_P(entry))->dependencies, name) {
        if (!zend_hash_exists(candidates, name) && !zend_hash_exists(CG(class_table), name)) return ZEND_HASH_APPLY_REMOVE;
    } ZEND_HASH_FOREACH_END();
    return ZEND_HASH_APPLY_KEEP;
}

static void compile_candidates(void)
{
    HashTable candidates;
    zend_hash_init(&candidates, 0, NULL, NULL, false);
    collect_candidates(&candidates);
    for (uint32_t previous_count = 0; previous_count != zend_hash_num_elements(&candidates);) {
        previous_count = zend_hash_num_elements(&candidates);
        zend_hash_apply_with_argument(&candidates, remove_if_dependency_is_missing, &candidates);
    }
    struct candidate *candidate;
    uint32_t options = CG(compiler_options);
    CG(compiler_options) |= ZEND_COMPILE_WITHOUT_EXECUTION;
    ZEND_HASH_FOREACH_PTR(&candidates, candidate) {
        zend_file_handle file;
        zend_stream_init_filename(&file, candidate->path);
        zend_op_array *op_array = zend_compile_file(&file, ZEND_REQUIRE);
        if (!op_array) zend_error_noreturn(E_ERROR, "cannot compile %s", candidate->path);
        destroy_op_array(op_array);
        efree(op_array);
        zend_destroy_file_handle(&file);
        report_record('F', candidate->version, candidate->path);
    } ZEND_HASH_FOREACH_END();
    CG(compiler_options) = options;
    flush_preload_records(); // as root, OPcache may be preloading in a child process
}

static void (*next_error_callback)(int, zend_string *, const uint32_t, zend_string *);

// Drops the warnings about the files in list, such as that a class cannot be linked because a type in a signature is ineligible.
// A request then loads that class as usual.
static void filter_error(int type, zend_string *path, const uint32_t line, zend_string *message)
{
    if (type & E_FATAL_ERRORS) report_failure(ZSTR_VAL(zend_strpprintf(0, "%s in %s on line %u", ZSTR_VAL(message), path ? ZSTR_VAL(path) : "Unknown", line)));
    else if (path && memmem(list, list_length, ZSTR_VAL(path), ZSTR_LEN(path) + 1)) return;
    next_error_callback(type, path, line, message);
}

// OPcache's first call is for opcache.preload. This runs the user's script, if any, compiles the classes, and returns an empty script.
static zend_op_array *compile_file_hook(zend_file_handle *file, int type)
{
    static bool has_started;
    if (has_started || !(CG(compiler_options) & ZEND_COMPILE_PRELOAD)) return next_compile_file(file, type);
    has_started = true;
    if (*zend_ini_string(ZEND_STRL("opcache.preload"), false) && zend_execute_scripts(ZEND_REQUIRE, NULL, 1, file) != SUCCESS) zend_bailout();
    next_error_callback = zend_error_cb;
    zend_error_cb = filter_error;
    compile_candidates();
    zend_file_handle empty;
    zend_stream_init_filename(&empty, "pool.preload");
    empty.buf = ecalloc(1, ZEND_MMAP_AHEAD + 1);
    zend_op_array *op_array = next_compile_file(&empty, type);
    zend_destroy_file_handle(&empty);
    return op_array;
}

// Sets OPcache's copy of a setting that is empty. ini_get() still returns the user's value.
static void set_opcache_default(const char *name, char *value)
{
    zend_ini_entry *entry = find_ini_entry(name);
    char **setting = (char **)((char *)entry->mh_arg2 + (size_t)entry->mh_arg1);
    if (!*setting || !**setting) *setting = value;
}

// OPcache calls this before it replaces zend_compile_file and preloads.
static zend_result install_hooks(void)
{
    zend_ini_entry *enable = find_ini_entry("opcache.enable"), *file_cache = find_ini_entry("opcache.file_cache");
    // The file cache would keep the scripts that report_declarations has changed, and hide declarations from it.
    if (!enable || !zend_ini_parse_bool(enable->value) || (file_cache->value && ZSTR_LEN(file_cache->value))) {
        report_record('E', "it needs OPcache to be enabled, without opcache.file_cache", "");
        return next_post_startup ? next_post_startup() : SUCCESS;
    }
    next_ast_process = zend_ast_process;
    zend_ast_process = process_ast;
    next_autoload = zend_autoload;
    zend_autoload = autoload_class;
    real_invalidate = replace_function("opcache_invalidate", invalidate_hook);
    real_reset = replace_function("opcache_reset", reset_hook);
    real_class_alias = replace_function("class_alias", class_alias_hook);
    if (list_length) {
        set_opcache_default("opcache.preload", "pool.preload");
        if (geteuid() == 0) set_opcache_default("opcache.preload_user", "root");
        next_compile_file = zend_compile_file;
        zend_compile_file = compile_file_hook;
    }
    return next_post_startup ? next_post_startup() : SUCCESS;
}

// Call this during module start-up. The master passes RAPIRA_FD_PRELOAD, a sealed memfd, only with pool.preload.
void hook_preloading(void)
{
    int seals = fcntl(RAPIRA_FD_PRELOAD, F_GET_SEALS);
    if (seals < 0 || !(seals & F_SEAL_WRITE)) return;
    list_length = lseek(RAPIRA_FD_PRELOAD, 0, SEEK_END);
    list = mmap(NULL, list_length, PROT_READ, MAP_PRIVATE, RAPIRA_FD_PRELOAD, 0);
    if (list == MAP_FAILED) list_length = 0;
    close(RAPIRA_FD_PRELOAD);
    zend_hash_init(&reported_records, 0, NULL, NULL, true);
    next_post_startup = zend_post_startup_cb;
    zend_post_startup_cb = install_hooks;
}

// Reports the number of preloaded classes. Call this before the engine reports that it is ready.
void finish_preloading(void)
{
    if (zend_error_cb == filter_error) zend_error_cb = next_error_callback;
    if (next_autoload) { // after OPcache's hook, which does not call its predecessor for a cached file
        next_resolve_path = zend_resolve_path;
        zend_resolve_path = resolve_path_hook;
    }
    unsigned class_count = 0;
    zend_class_entry *class;
    ZEND_HASH_FOREACH_PTR(CG(class_table), class) {
        class_count += class->type == ZEND_USER_CLASS && !(class->ce_flags & ZEND_ACC_ANON_CLASS) && class->ce_flags & ZEND_ACC_LINKED;
    } ZEND_HASH_FOREACH_END();
    char text[16];
    snprintf(text, sizeof text, "%u", class_count);
    if (list) report_record('C', text, "");
    flush_preload_records();
}
