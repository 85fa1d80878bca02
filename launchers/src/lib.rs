//! Reads the command lines of npx, uvx, docker and the rest. Everything here is a pure function: it knows nothing of
//! policies or files.
#![forbid(unsafe_code)]

pub mod docker;
pub mod equivalents;
pub mod interpreter;
pub mod package_script;
pub mod wrappers;

mod description;
mod flags;
mod form;
mod javascript;
#[cfg(test)]
mod tests;
mod uv;

pub use self::description::{Launcher, Syntax};
pub use self::form::{Entrypoint, Form, Kind};
use self::interpreter::Grammar;
pub use self::uv::python_versions;

/// `grammar` is for a launcher that is an interpreter too. `None` if the command launches no package, as `npm start`
/// does not.
pub fn parse(launcher: &Launcher, grammar: Option<&Grammar>, program: &str, args: &[String]) -> Option<Form> {
    match launcher.syntax {
        Syntax::Npx if program == "npm" => javascript::npm(launcher, args),
        Syntax::Npx => Some(javascript::npx(launcher, args)),
        Syntax::Bun => javascript::bun(launcher, program, args),
        Syntax::Deno => javascript::deno(grammar?, args),
        Syntax::Uv => uv::parse(launcher, program, args),
    }
}
