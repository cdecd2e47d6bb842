/* common/block.h: the unit in which the KV cache is given out. */
#pragma once

#define LS_BLOCK_TOKENS 16
