/* rank/adapters/magnitudes.h: the norms that DoRA divides its magnitudes by. They take all of a
 * module's inputs, so the model's weights are read again, on the host, and no rank needs another.
 */
#pragma once
#include "checkpoint/adapter/adapter.h"
#include "checkpoint/weights/format.h"

static inline ls_submatrix ls_submatrix_turned(ls_submatrix it)
{
    return (ls_submatrix){it.tensor, it.columns,       it.rows,
                          it.start,  it.column_stride, it.row_stride};
}

/* Fills gains[outputs.count] with magnitude / norm. `module` is the model's, whole, with its rows
 * in the adapter's order. */
ls_status ls_magnitude_gains(const ls_adapter *adapter, const ls_change *change,
                             const ls_weight_source *source, ls_segment module, ls_range outputs,
                             float *gains, ls_error *err);
