#include "coordinator/schedule/turns.h"

#include <stdlib.h>

#include "common/memory.h"

void ls_turns_free(ls_turns *self)
{
    for (ls_account *it = TAILQ_FIRST(self), *next; it; it = next) {
        next = TAILQ_NEXT(it, in_round);
        free(it);
    }
}

static ls_account *open_account(ls_turns *self, uint32_t key)
{
    ls_account *account = LS_NEW(ls_account, 1), *behind = TAILQ_FIRST(self);
    account->key = key;
    TAILQ_INIT(&account->waiting);
    while (behind && !behind->served)
        behind = TAILQ_NEXT(behind, in_round);
    if (behind)
        TAILQ_INSERT_BEFORE(behind, account, in_round);
    else
        TAILQ_INSERT_TAIL(self, account, in_round);
    return account;
}

void ls_turns_join(ls_turns *self, ls_sequence *sequence)
{
    ls_account *account = TAILQ_FIRST(self);
    while (account && account->key != sequence->api_key)
        account = TAILQ_NEXT(account, in_round);
    if (!account)
        account = open_account(self, sequence->api_key);
    sequence->account = account;
    TAILQ_INSERT_TAIL(&account->waiting, sequence, in_account);
}

void ls_turns_move(ls_turns *self, ls_sequence *sequence, ls_sequence_state state)
{
    ls_account *account = sequence->account;
    if (!account)
        return;
    if (sequence->state == LS_SEQUENCE_WAITING)
        TAILQ_REMOVE(&account->waiting, sequence, in_account);
    else
        account->running--;

    if (state == LS_SEQUENCE_WAITING) {
        TAILQ_INSERT_HEAD(&account->waiting, sequence, in_account);
    } else if (state == LS_SEQUENCE_RUNNING) {
        account->running++;
        account->served = true;
        TAILQ_REMOVE(self, account, in_round);
        TAILQ_INSERT_TAIL(self, account, in_round);
    } else {
        sequence->account = NULL;
    }
}

void ls_turns_restart(ls_turns *self)
{
    for (ls_account *it = TAILQ_FIRST(self); it; it = TAILQ_NEXT(it, in_round))
        it->next = TAILQ_FIRST(&it->waiting);
}

ls_sequence *ls_turns_offer(ls_turns *self)
{
    for (ls_account *it = TAILQ_FIRST(self); it; it = TAILQ_NEXT(it, in_round)) {
        ls_sequence *offered = it->next;
        if (offered) {
            it->next = TAILQ_NEXT(offered, in_account);
            return offered;
        }
    }
    return NULL;
}

int32_t ls_turns_most_running(const ls_turns *self)
{
    int32_t most = 0;
    for (const ls_account *it = TAILQ_FIRST(self); it; it = TAILQ_NEXT(it, in_round))
        most = LS_MAX(most, it->running);
    return most;
}

bool ls_turns_favour_neediest(ls_turns *self)
{
    ls_account *neediest = NULL;
    for (ls_account *it = TAILQ_FIRST(self); it; it = TAILQ_NEXT(it, in_round)) {
        if (!TAILQ_EMPTY(&it->waiting) && (!neediest || it->running < neediest->running))
            neediest = it;
    }
    if (!neediest || neediest->running + 2 > ls_turns_most_running(self))
        return false;
    TAILQ_REMOVE(self, neediest, in_round);
    TAILQ_INSERT_HEAD(self, neediest, in_round);
    return true;
}
