//! Users, and the access list that admits this one alone.

use std::io;
use std::os::windows::io::AsRawHandle;

use windows_permissions::constants::{SeObjectType, SecurityInformation};
use windows_permissions::wrappers::SetSecurityInfo;
use windows_permissions::{LocalBox, SecurityDescriptor};
use winsafe::{HPROCESS, TokenInfo, co};

/// The account of Windows itself.
pub const SYSTEM: &str = "S-1-5-18";

/// A user's security identifier, as text.
pub fn own_user() -> io::Result<String> {
    user_of(&HPROCESS::GetCurrentProcess())
}

/// It fails for most processes of other users.
pub fn user_of_process(pid: u32) -> io::Result<String> {
    let process = HPROCESS::OpenProcess(co::PROCESS::QUERY_LIMITED_INFORMATION, false, pid);
    user_of(&*process.map_err(os_error)?)
}

fn user_of(process: &HPROCESS) -> io::Result<String> {
    let token = process
        .OpenProcessToken(co::TOKEN::QUERY)
        .map_err(os_error)?;
    let information = token.GetTokenInformation(co::TOKEN_INFORMATION_CLASS::User);
    if let TokenInfo::User(found) = information.map_err(os_error)?
        && let Some(user) = found.User.Sid()
    {
        return winsafe::ConvertSidToStringSid(user).map_err(os_error);
    }
    Err(io::Error::other("the process has no user"))
}

/// Replaces the object's access list, and has what is made within a folder inherit it. The user is
/// named, since what an administrator makes is owned by all administrators.
pub fn restrict(object: &mut impl AsRawHandle) -> io::Result<()> {
    let list = format!("D:P(A;OICI;FA;;;{})(A;OICI;FA;;;{SYSTEM})", own_user()?);
    let descriptor: LocalBox<SecurityDescriptor> = list.parse()?;
    let parts = SecurityInformation::Dacl | SecurityInformation::ProtectedDacl;
    // As a kernel object, a file gets exactly this list, with nothing of its folder's.
    let kind = SeObjectType::SE_KERNEL_OBJECT;
    match SetSecurityInfo(object, kind, parts, None, None, descriptor.dacl(), None) {
        // Some disks keep no such lists, as FAT does not.
        Err(error) if is(&error, co::ERROR::NOT_SUPPORTED) => Ok(()),
        outcome => outcome,
    }
}

pub fn is(error: &io::Error, code: co::ERROR) -> bool {
    error.raw_os_error() == Some(code.raw() as i32)
}

fn os_error(code: co::ERROR) -> io::Error {
    io::Error::from_raw_os_error(code.raw() as i32)
}
