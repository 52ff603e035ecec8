#![no_main]

#[path = "../../tests/it/parsers/reports.rs"]
mod target;

libfuzzer_sys::fuzz_target!(|input: &[u8]| target::check(input));
