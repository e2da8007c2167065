/* Keeps new descriptors off the numbers 0, 1 and 2. A program may have closed its standard streams
 * and still print, and its text must not land in shared memory or a socket. Any thread may call. */
#ifndef TRANSPORT_OS_STANDARD_STREAMS_H
#define TRANSPORT_OS_STANDARD_STREAMS_H

/* Between these two calls, each closed standard stream is occupied by a placeholder on which reads
 * and writes fail as before. This also covers the descriptors that other libraries make. Calls may
 * nest, and both preserve errno. */
void standard_streams_reserve(void);
void standard_streams_release(void);

/* Evaluates `call`, which makes one descriptor or gives -1, and has its value. */
#define ABOVE_STANDARD_STREAMS(call) (standard_streams_reserve(), standard_streams_finish(call))

/* The second half of that macro. */
int standard_streams_finish(int descriptor);

#endif
