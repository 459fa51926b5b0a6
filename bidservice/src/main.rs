fn main() -> std::process::ExitCode {
    bidservice::SERVICE.main()
}
