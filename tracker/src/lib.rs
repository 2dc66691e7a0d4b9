//! A heap profiler for Rust that knows types and owners.
