#include "common/file.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

bool ls_file_exists(const char *path)
{
    return access(path, F_OK) == 0;
}

ls_status ls_file_read(const char *path, size_t size_max, ls_buffer *out, ls_error *err)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return ls_fail(err, LS_ERR_IO, "cannot open %s: %s; check the path and its permissions",
                       path, strerror(errno));

    ls_status status = LS_OK;
    char piece[1 << 16];
    for (size_t total = 0; status == LS_OK;) {
        ssize_t size = read(fd, piece, sizeof piece);
        if (size == 0)
            break;
        if (size < 0 && errno == EINTR)
            continue;
        if (size < 0)
            status = ls_fail(err, LS_ERR_IO, "cannot read %s: %s; check the path and its mount",
                             path, strerror(errno));
        else if ((total += size) > size_max)
            status =
                ls_fail(err, LS_ERR_IO, "%s is over %zu bytes; check that it is the right file",
                        path, size_max);
        else
            ls_buffer_append(out, piece, size);
    }
    close(fd);
    return status;
}
