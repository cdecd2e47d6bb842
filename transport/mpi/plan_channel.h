/* transport/mpi/plan_channel.h: encoded plans and masks, from a replica's leader to its other
 * ranks, and results from its last pipeline stage to the leader; each in order. */
#pragma once
#include "common/buffer.h"
#include "transport/mpi/world.h"

/* On the leader. Returns once the bytes have left for the first `awaited` of the replica's ranks. A
 * large plan leaves only while its sender polls, so a sender that went on to wait for its device
 * would keep the others from ever joining it there. */
ls_status ls_plan_channel_send(ls_world *world, const ls_buffer *plan, int awaited, ls_error *err);

/* On the others. Sets *received, and if so replaces the content of *plan. It waits only for the
 * rest of a plan that has begun to arrive. */
ls_status ls_plan_channel_receive(ls_world *world, ls_buffer *plan, bool *received, ls_error *err);

/* On the first rank of the last of several stages. Never waits: the leader may be waiting for this
 * stage. */
ls_status ls_plan_channel_send_result(ls_world *world, const ls_buffer *result, ls_error *err);

/* On the leader; as for a plan. */
ls_status ls_plan_channel_receive_result(ls_world *world, ls_buffer *result, bool *received,
                                         ls_error *err);
