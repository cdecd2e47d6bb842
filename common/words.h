/* common/words.h: comparing what was typed with what could have been meant. */
#pragma once
#include "common/base.h"

#define LS_NAME_SIZE 64 /* Longer than any name, so that a word cut to fit matches none. */

/* The place of the word in a list joined by '|', or -1. Case does not count. */
int ls_word_find(const char *list, const char *word);

/* Whether the list has the word or, if that is a number, one equal to it or a range "2:8" around
 * it. */
bool ls_word_matches(const char *list, const char *word);

/* 1 for true, on, yes and 1; 0 for their opposites; else -1. */
int ls_word_truth(const char *word);

/* {0} has none. */
typedef struct ls_suggestion {
    char name[LS_NAME_SIZE];
    int cost;
} ls_suggestion;

/* Keeps the name if it is a few slips from what was typed, or begins with it, and is the best so
 * far. Both are shorter than LS_NAME_SIZE. */
void ls_suggestion_consider(ls_suggestion *best, const char *typed, const char *name);
