DEVICE void fail_assertion(const char* message, const char* file, int line) {
  __assertfail(message, file, line, "", 1);
}
