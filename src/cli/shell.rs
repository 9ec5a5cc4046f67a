//! How a shell is told to set a variable.

use crate::system::HAS_POWERSHELL;

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Shell {
    /// sh, bash, zsh and fish
    Posix,
    Powershell,
}

impl Default for Shell {
    fn default() -> Self {
        if HAS_POWERSHELL {
            Self::Powershell
        } else {
            Self::Posix
        }
    }
}

impl Shell {
    /// A command, with its line's end. The shell takes no part of `value` for code.
    pub fn assignment(self, name: &str, value: &str) -> String {
        match self {
            Self::Posix => format!("export {name}='{}'\n", value.replace('\'', r"'\''")),
            Self::Powershell => format!("$env:{name} = \"{}\"\n", escape_for_powershell(value)),
        }
    }
}

/// PowerShell reads a program's output in the console's code page, and `Invoke-Expression` takes it
/// a line at a time. So all but printable ASCII is given by number.
fn escape_for_powershell(value: &str) -> String {
    let escape = |unit: u16| match u8::try_from(unit).map(char::from) {
        Ok(special @ ('"' | '$' | '`')) => format!("`{special}"),
        Ok(plain @ ' '..='~') => plain.into(),
        _ => format!("$([char]{unit})"),
    };
    value.encode_utf16().map(escape).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn powershell_gets_one_line_of_ascii() {
        assert_eq!(
            Shell::Powershell.assignment("A", "C:\\José \"$x`\n"),
            "$env:A = \"C:\\Jos$([char]233) `\"`$x``$([char]10)\"\n"
        );
    }
}
