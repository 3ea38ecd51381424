// Runs clickhouse-local out of the chdb library: chdb-launcher LIBRARY ARGUMENT...
// The package's Node.js API refuses SYSTEM START LISTEN, and this entry point does not.
#include <dlfcn.h>
#include <errno.h>
#include <stdio.h>
#include <sys/socket.h>

// An exception that escapes a connection's handler aborts clickhouse-local, whereas a server only logs it. A peer that
// resets its connection causes one. These two replace the C library's functions, so that a reset is read as a close.
ssize_t recv(int fd, void *buffer, size_t size, int flags) {
	ssize_t count = recvfrom(fd, buffer, size, flags, NULL, NULL);
	return count < 0 && errno == ECONNRESET ? 0 : count;
}

ssize_t send(int fd, const void *buffer, size_t size, int flags) {
	ssize_t count = sendto(fd, buffer, size, flags | MSG_NOSIGNAL, NULL, 0);
	return count < 0 && (errno == ECONNRESET || errno == EPIPE) ? (ssize_t)size : count;
}

int main(int argc, char **argv) {
	void *library = dlopen(argv[1], RTLD_NOW);
	void *(*run)(int, char **) = library ? dlsym(library, "chdb_query_cmdline") : NULL;
	const char *(*failure)(void *) = run ? dlsym(library, "chdb_result_error") : NULL;
	if (!failure) {
		fprintf(stderr, "%s\n", dlerror());
		return 1;
	}
	// The last query or query file never ends, so any return is a failure.
	const char *message = failure(run(argc - 1, argv + 1));
	fprintf(stderr, "%s\n", message ? message : "the query ended");
	return 1;
}
