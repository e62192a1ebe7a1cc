// `lamina run` as a program of its own, which `python -m lamina run` starts.
#include "run.hpp"

int main(int argc, char** argv) { return lamina::run::main(argc, argv); }
