//! Turns a Rust function into a toolhost tool. It needs only the standard library.
//!
//! ```
//! use toolhost::{object, Error, Json};
//!
//! fn greet(input: &Json) -> Result<Json, Error> {
//!     let name = input["name"].as_str().ok_or_else(|| Error::invalid_input("give a name"))?;
//!     Ok(object! { "greeting": format!("Hello, {name}!") })
//! }
//!
//! toolhost::tool!(greet);
//! ```
//!
//! Nothing outlives a call. Standard output and standard error are the call's log, and a panic
//! ends the call as `crashed`.

pub mod http;
mod json;
mod parse;
mod sys;

use std::fmt;
use std::io::Write;

pub use json::Json;
pub use parse::ParseError;

/// Why a call failed. `?` turns any other error into [`Error::Tool`].
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Error {
    /// The caller's mistake, which it gets as `invalid_input`.
    InvalidInput(String),
    /// Any other failure, which the caller gets as `tool_error`.
    Tool(String),
}

impl Error {
    /// Say what to change: a model reads the message to mend its call.
    pub fn invalid_input(message: impl fmt::Display) -> Self {
        Self::InvalidInput(message.to_string())
    }

    /// A failure that is not the caller's mistake.
    pub fn tool(message: impl fmt::Display) -> Self {
        Self::Tool(message.to_string())
    }
}

impl<E: std::error::Error> From<E> for Error {
    fn from(error: E) -> Self {
        Self::tool(error)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let (Self::InvalidInput(message) | Self::Tool(message)) = self;
        f.write_str(message)
    }
}

/// Fills `buffer` with secure random bytes, which are new in each call.
pub fn random(buffer: &mut [u8]) {
    sys::random(buffer);
}

/// Makes a function the tool. Use it once.
///
/// With `tool!(handler, setup)`, `setup()` runs once, before the snapshot that every call starts
/// from, and the handler is `fn(&State, &Json)`. No call pays for it.
#[macro_export]
macro_rules! tool {
    ($handler:path) => {
        $crate::tool!(|_, input| $handler(input), || ());
    };
    ($handler:expr, $setup:expr) => {
        const _: () = {
            #[cfg_attr(target_arch = "wasm32", export_name = "_initialize")]
            #[allow(dead_code)]
            extern "C" fn toolhost_initialize() {
                $crate::initialize($handler, $setup);
            }
            #[cfg(not(target_arch = "wasm32"))]
            #[used]
            static KEEP: extern "C" fn() = toolhost_initialize;
        };
    };
}

type Handler = &'static dyn Fn(&Json) -> Result<Json, Error>;

thread_local!(static HANDLER: std::cell::Cell<Option<Handler>> = std::cell::Cell::default());

#[doc(hidden)]
pub fn initialize<State: 'static>(
    handler: impl Fn(&State, &Json) -> Result<Json, Error> + 'static,
    setup: impl FnOnce() -> State,
) {
    sys::run_constructors();
    // The usual message offers RUST_BACKTRACE, but here the host adds the frames.
    std::panic::set_hook(Box::new(|panic| {
        let _ = std::io::stdout().flush();
        eprintln!("{panic}");
    }));
    let state = setup();
    let _ = std::io::stdout().flush();
    let handler: Handler = Box::leak(Box::new(move |input: &Json| handler(&state, input)));
    HANDLER.with(|slot| slot.set(Some(handler)));
}

#[cfg_attr(target_arch = "wasm32", no_mangle)]
#[allow(dead_code)]
extern "C" fn toolhost_warm(memory_limit: u64, clock_reads: u32, random_reads: u32) -> u32 {
    if clock_reads > 0 || random_reads > 0 {
        eprintln!(
            "Its setup read the clock or drew a random number, which every call would repeat; \
             do that in the handler. A new HashMap draws one, and a BTreeMap does not."
        );
        return 1;
    }
    sys::reserve_heap(memory_limit);
    0
}

#[cfg_attr(target_arch = "wasm32", no_mangle)]
#[allow(dead_code)]
extern "C" fn toolhost_call(input_length: usize) {
    let result = call(&sys::input(input_length));
    let _ = std::io::stdout().flush();
    match result {
        Ok(text) => sys::output(&text),
        Err(Error::Tool(message)) => sys::fail(0, &message),
        Err(Error::InvalidInput(message)) => sys::fail(1, &message),
    }
}

fn call(input: &[u8]) -> Result<String, Error> {
    let handler = HANDLER.with(std::cell::Cell::get);
    let handler =
        handler.ok_or_else(|| Error::tool("this tool has no handler; its author must use toolhost::tool!"))?;
    let input = Json::parse(input).map_err(Error::invalid_input)?;
    let output = handler(&input)?;
    let mut text = String::with_capacity(256);
    output.write(&mut text);
    // The instance is restored after the call, so freeing would be wasted work.
    std::mem::forget((input, output));
    Ok(text)
}
