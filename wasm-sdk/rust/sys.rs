//! The host's imports. On other targets, where a handler's tests run, there is no host.

pub use target::*;

#[cfg(target_arch = "wasm32")]
mod target {
    use std::ptr;

    mod host {
        #[link(wasm_import_module = "toolhost_v1")]
        extern "C" {
            pub fn input_read(buffer: *mut u8, length: usize) -> usize;
            pub fn output_write(data: *const u8, length: usize);
            pub fn fail(kind: u32, message: *const u8, length: usize);
            pub fn http_request(data: *const u8, length: usize, millis: u32, buffer: *mut u8, room: usize) -> usize;
        }

        #[link(wasm_import_module = "wasi_snapshot_preview1")]
        extern "C" {
            pub fn random_get(buffer: *mut u8, length: usize) -> u32;
        }

        extern "C" {
            pub fn __wasm_call_ctors();
        }
    }

    /// Unless something calls them, the linker runs the constructors in every export.
    pub fn run_constructors() {
        // SAFETY: _initialize calls this once, before anything else.
        unsafe { host::__wasm_call_ctors() }
    }

    /// A call that grows memory costs its instance, so the heap gets room before the snapshot.
    pub fn reserve_heap(limit: u64) {
        const PAGE: u64 = 64 << 10;
        let spare = limit.saturating_sub(std::arch::wasm32::memory_size(0) as u64 * PAGE) / 2;
        if spare > PAGE {
            let mut room = Vec::<u8>::with_capacity(spare.min(4 << 20) as usize);
            // SAFETY: the first byte is allocated. Writing it keeps the allocation from being optimised away.
            unsafe { room.as_mut_ptr().write_volatile(0) }
        }
    }

    pub fn input(length: usize) -> Vec<u8> {
        let mut input = Vec::with_capacity(length);
        // SAFETY: the host writes at most length bytes, and returns how many.
        unsafe {
            let read = host::input_read(input.as_mut_ptr(), length);
            input.set_len(read);
        }
        input
    }

    pub fn output(text: &str) {
        // SAFETY: the host only reads the slice.
        unsafe { host::output_write(text.as_ptr(), text.len()) }
    }

    pub fn fail(kind: u32, message: &str) {
        // SAFETY: the host only reads the slice.
        unsafe { host::fail(kind, message.as_ptr(), message.len()) }
    }

    pub fn random(buffer: &mut [u8]) {
        // SAFETY: the host writes within the slice.
        unsafe { host::random_get(buffer.as_mut_ptr(), buffer.len()) };
    }

    pub fn http(request: &[u8], millis: u32) -> Option<Vec<u8>> {
        // SAFETY: the host only reads the request, and writes nothing where there is no room.
        let size = unsafe { host::http_request(request.as_ptr(), request.len(), millis, ptr::null_mut(), 0) };
        let mut response = vec![0; size];
        // SAFETY: the host writes within the vector.
        unsafe { host::http_request(ptr::null(), 0, 0, response.as_mut_ptr(), size) };
        Some(response)
    }
}

#[cfg(not(target_arch = "wasm32"))]
mod target {
    use std::collections::hash_map::RandomState;
    use std::hash::{BuildHasher, Hasher};

    pub fn run_constructors() {}

    pub fn reserve_heap(_: u64) {}

    pub fn input(_: usize) -> Vec<u8> {
        Vec::new()
    }

    pub fn output(_: &str) {}

    pub fn fail(_: u32, _: &str) {}

    pub fn random(buffer: &mut [u8]) {
        buffer.fill_with(|| RandomState::new().build_hasher().finish() as u8);
    }

    pub fn http(_: &[u8], _: u32) -> Option<Vec<u8>> {
        None
    }
}
