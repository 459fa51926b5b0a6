fn main() -> std::process::ExitCode {
    userservice::SERVICE.main()
}
