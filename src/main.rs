fn main() -> std::process::ExitCode {
    politeproxy::main()
}
