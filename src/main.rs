/// With the system's allocator, allocating is some 7% of a request's time.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() {
    std::process::exit(politeproxy::main())
}
