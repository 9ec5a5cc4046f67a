#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| politeproxy::invariants::request::check(input));
