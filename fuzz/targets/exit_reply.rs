#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| politeproxy::invariants::exit_reply::check(input));
