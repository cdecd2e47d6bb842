/* Every script is a table and a few lines that look words up in it, so completing never starts the
 * program. A key of the table is what has been typed, a command or an option, and its entry lists
 * the words that may follow. The word "/" stands for any path, and "" for nothing to offer. */
#include "cli/help/completion.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>

#include "cli/options/names.h"

typedef struct shell_row {
    const char *name;
    const char *opening;
    const char *before_key, *before_words, *after_words;
    const char *closing;
} shell_row;

#define CASES_OPENING "_lockstep_after() {\n    case $1 in\n"
#define CASES_ENTRY "    '", "') echo '", "' ;;\n"
#define CASES_CLOSING "    *) return 1 ;;\n    esac\n}\n\n"

static const shell_row shells[] = {
    {"bash", CASES_OPENING, CASES_ENTRY,
     CASES_CLOSING
     "_lockstep() {\n"
     "    local typed=$2 last=$3 command=lockstep longer words word\n"
     "    # Bash makes three words of --name=value.\n"
     "    [[ $last != = ]] || last=${COMP_WORDS[COMP_CWORD - 2]}\n"
     "    [[ $typed != = ]] || typed=\n"
     "    for word in \"${COMP_WORDS[@]:1:COMP_CWORD-1}\"; do\n"
     "        longer=\"$command $word\"\n"
     "        _lockstep_after \"$longer\" >/dev/null || break\n"
     "        command=$longer\n"
     "    done\n"
     "    if [[ $last != -* ]] || ! words=$(_lockstep_after \"$last\"); then\n"
     "        words=$(_lockstep_after \"$command\")\n"
     "        [[ $typed == -* || $words != -* ]] || words=/\n"
     "    fi\n"
     "    mapfile -t COMPREPLY < <(compgen -W \"${words%/}\" -- \"$typed\")\n"
     "    if [[ $words == */ ]]; then\n"
     "        compopt -o filenames 2>/dev/null\n"
     "        mapfile -t -O \"${#COMPREPLY[@]}\" COMPREPLY < <(compgen -f -- \"$typed\")\n"
     "    fi\n"
     "}\n\n"
     "complete -F _lockstep lockstep\n"},
    {"zsh", "#compdef lockstep\n" CASES_OPENING, CASES_ENTRY,
     CASES_CLOSING "_lockstep() {\n"
                   "    local last=$words[CURRENT-1] command=lockstep offers word\n"
                   "    if compset -P 1 '--*='; then last=${IPREFIX%=}; fi\n"
                   "    for word in ${words[2,CURRENT-1]}; do\n"
                   "        _lockstep_after \"$command $word\" >/dev/null || break\n"
                   "        command+=\" $word\"\n"
                   "    done\n"
                   "    if [[ $last != -* ]] || ! offers=$(_lockstep_after $last); then\n"
                   "        offers=$(_lockstep_after $command)\n"
                   "        [[ $PREFIX == -* || $offers != -* ]] || offers=/\n"
                   "    fi\n"
                   "    compadd -- ${=offers%/}\n"
                   "    [[ $offers != */ ]] || _files\n"
                   "    (( compstate[nmatches] ))\n"
                   "}\n\n"
                   "if [[ $funcstack[1] == _lockstep ]]; then\n"
                   "    _lockstep \"$@\"\n"
                   "else\n"
                   "    compdef _lockstep lockstep\n"
                   "fi\n"},
    {"fish", "function __lockstep_after\n    switch $argv[1]\n", "    case '", "'; echo '", "'\n",
     "    case '*'; return 1\n    end\nend\n\n"
     "function __lockstep\n"
     "    set -l words (commandline -opc)\n"
     "    set -l typed (commandline -ct)\n"
     "    set -l last $words[-1]\n"
     "    set -l joined (string match -r -- '^--[^=]+=' \"$typed\")\n"
     "    if test -n \"$joined\"\n"
     "        set last (string trim -r -c = -- $joined)\n"
     "        set typed (string replace -- $joined '' $typed)\n"
     "    end\n"
     "    set -l command lockstep\n"
     "    for word in $words[2..]\n"
     "        __lockstep_after \"$command $word\" >/dev/null; or break\n"
     "        set command \"$command $word\"\n"
     "    end\n"
     "    set -l offers\n"
     "    if not string match -q -- '-*' $last; or not set offers (__lockstep_after $last)\n"
     "        set offers (__lockstep_after $command)\n"
     "        if string match -q -- '-*' $offers; and not string match -q -- '-*' \"$typed\"\n"
     "            set offers /\n"
     "        end\n"
     "    end\n"
     "    for word in (string split -n ' ' -- $offers)\n"
     "        test $word != /; or set word (__fish_complete_path \"$typed\")\n"
     "        string join \\n -- \"$joined\"$word\n"
     "    end\n"
     "end\n\n"
     "complete -c lockstep -f -a '(__lockstep)'\n"},
};

/* Empties `words`, each of which follows a space. */
static void append_entry(const shell_row *shell, const char *start, const char *name,
                         ls_buffer *words, ls_buffer *out)
{
    ls_buffer_append_format(out, "%s%s%s%s%s%s", shell->before_key, start, name,
                            shell->before_words, words->size ? words->data + 1 : "",
                            shell->after_words);
    ls_buffer_free(words);
}

/* The word that follows `start` in each command's name, once. */
static void list_commands(const char *start, ls_buffer *words)
{
    const char *last = "";
    for (int i = 0; i < LS_CMD_COUNT; i++) {
        if (strncmp(ls_command_table[i].name, start, strlen(start)) != 0)
            continue;
        const char *word = ls_command_table[i].name + strlen(start);
        size_t size = strcspn(word, " ");
        if (strncmp(word, last, size + 1) != 0)
            ls_buffer_append_format(words, " %.*s", (int)size, word);
        last = word;
    }
}

static void list_options(ls_command_id command, ls_buffer *words)
{
    for (const ls_option_row *row = ls_option_table; row->name; row++) {
        if (!ls_option_applies(row, command))
            continue;
        ls_buffer_append_format(words, " --%s", row->name);
        if (ls_option_is_on_by_default(row))
            ls_buffer_append_format(words, " --no-%s", row->name);
    }
}

/* Of a value such as "auto|vllm|DIR|FILE", the parts in lower case are typed as they are. */
static void list_values(const char *value, ls_buffer *words)
{
    bool path = false;
    while (*value) {
        char part[LS_NAME_SIZE];
        size_t size = strcspn(value, "|");
        snprintf(part, sizeof part, "%.*s", (int)size, value);
        if (islower((unsigned char)*part))
            ls_buffer_append_format(words, " %s", part);
        path |= ls_word_find("FILE|FOLDER|DIR|PATH", part) >= 0;
        value += size + (value[size] == '|');
    }
    if (path)
        ls_buffer_append_text(words, " /");
}

static void append_table(const shell_row *shell, ls_buffer *out)
{
    ls_buffer words = {0};
    list_commands("", &words);
    ls_buffer_append_text(&words, " --help --version");
    append_entry(shell, "lockstep", "", &words, out);
    list_commands("bench ", &words);
    append_entry(shell, "lockstep ", "bench", &words, out);

    for (ls_command_id command = 0; command < LS_CMD_COUNT; command++) {
        const char *name = ls_command_table[command].name;
        list_options(command, &words);
        append_entry(shell, "lockstep ", name, &words, out);
        for (const ls_alias_row *row = ls_command_alias_table; row->alias; row++) {
            if (strcmp(row->name, name) != 0)
                continue;
            list_options(command, &words);
            append_entry(shell, "lockstep ", row->alias, &words, out);
        }
    }

    for (const ls_option_row *row = ls_option_table; row->name; row++) {
        if (!row->value)
            continue;
        list_values(row->value, &words);
        append_entry(shell, "--", row->name, &words, out);
        if (row->letters) {
            list_values(row->value, &words);
            append_entry(shell, "-", row->letters, &words, out);
        }
    }
}

ls_status ls_help_completion(const char *shell, ls_buffer *out, ls_error *err)
{
    for (const shell_row *row = shells; row < shells + LS_COUNT(shells); row++) {
        if (strcmp(row->name, shell) != 0)
            continue;
        ls_buffer_append_text(out, row->opening);
        append_table(row, out);
        ls_buffer_append_text(out, row->closing);
        return LS_OK;
    }
    return ls_fail(err, LS_ERR_OPTION, "--completion needs a shell; write bash, zsh or fish");
}
