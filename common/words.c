#include "common/words.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int ls_word_find(const char *list, const char *word)
{
    for (int place = 0;; place++) {
        size_t size = strcspn(list, "|");
        if (size == strlen(word) && strncasecmp(list, word, size) == 0)
            return place;
        if (!list[size])
            return -1;
        list += size + 1;
    }
}

bool ls_word_matches(const char *list, const char *word)
{
    char *end;
    double number = strtod(word, &end);
    if (end == word || *end)
        return ls_word_find(list, word) >= 0;
    for (const char *at = list; *at; at += strcspn(at, "|"), at += *at == '|') {
        double least = strtod(at, &end);
        double most = *end == ':' ? strtod(end + 1, &end) : least;
        if (end != at && number >= least && number <= most)
            return true;
    }
    return false;
}

int ls_word_truth(const char *word)
{
    int place = ls_word_find("false|true|off|on|no|yes|0|1", word);
    return place < 0 ? -1 : place % 2;
}

/* Edits that turn a into b, where swapping two neighbours is one. Both are below LS_NAME_SIZE. */
static int distance(const char *a, const char *b)
{
    int a_size = (int)strlen(a), b_size = (int)strlen(b);
    int edits[LS_NAME_SIZE][LS_NAME_SIZE] = {0};
    for (int i = 0; i <= a_size; i++) {
        for (int j = 0; j <= b_size; j++) {
            int least = i + j;
            if (i > 0 && j > 0)
                least = LS_MIN(edits[i - 1][j - 1] + (tolower((uint8_t)a[i - 1]) != b[j - 1]),
                               LS_MIN(edits[i - 1][j], edits[i][j - 1]) + 1);
            if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1])
                least = LS_MIN(least, edits[i - 2][j - 2] + 1);
            edits[i][j] = least;
        }
    }
    return edits[a_size][b_size];
}

void ls_suggestion_consider(ls_suggestion *best, const char *typed, const char *name)
{
    int size = (int)strlen(typed), slips = LS_MAX(1, size / 3);
    bool begins = size >= 3 && strncmp(name, typed, size) == 0;
    if (!begins && abs((int)strlen(name) - size) > slips)
        return;
    int cost = distance(typed, name);
    if ((begins || cost <= slips) && (!*best->name || cost < best->cost)) {
        snprintf(best->name, sizeof best->name, "%s", name);
        best->cost = cost;
    }
}
