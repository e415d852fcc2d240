//! Compiles the CUDA source with NVRTC, which comes with libtorch's CUDA builds and needs no GPU.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::ptr::{null, null_mut};

use anyhow::{Context, Result, ensure};
use libloading::Library;
use nibble::io::files::hex;
use sha2::{Digest, Sha256};

use super::SOURCE;
use crate::ffi::libtorch_folder;

/// NVRTC lies in one of these folders, relative to libtorch's own: in its zip, in the CUDA 13
/// wheel, or in the CUDA 12 wheels.
const FOLDERS: [&str; 3] = [".", "../../nvidia/cu13/lib", "../../nvidia/cuda_nvrtc/lib"];

type Program = *mut c_void;
type Strings = *const *const c_char;

pub struct Nvrtc {
    library: Library,
    /// NVRTC opens this by name, and finds it only if it is loaded already.
    _builtins: Library,
}

fn find(folder: &Path, is_wanted: fn(&str) -> bool) -> Option<PathBuf> {
    let files = std::fs::read_dir(folder).ok()?.flatten();
    let is_usual = |name: &str| is_wanted(name) && name.contains(".so") && !name.contains(".alt.");
    files.filter(|file| is_usual(&file.file_name().to_string_lossy())).map(|file| file.path()).max()
}

impl Nvrtc {
    /// Looks beside libtorch, then along `LD_LIBRARY_PATH`.
    pub fn open() -> Result<Nvrtc> {
        let own = libtorch_folder().unwrap_or_default();
        let path = std::env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
        let mut folders =
            FOLDERS.iter().map(|folder| own.join(folder)).chain(std::env::split_paths(&path));
        let in_folder = |folder: PathBuf| {
            let library =
                find(&folder, |name| name.starts_with("libnvrtc") && !name.contains("builtins"))?;
            Some((library, find(&folder, |name| name.starts_with("libnvrtc-builtins"))?))
        };
        let (library, builtins) =
            folders.find_map(in_folder).context("libnvrtc.so was not found")?;
        // SAFETY: NVIDIA's libraries ask nothing of those who load them.
        unsafe { Ok(Nvrtc { _builtins: Library::new(builtins)?, library: Library::new(library)? }) }
    }

    /// Does what [`Self::compile`] does, which takes seconds, and keeps the cubin in `folder` for the next
    /// process. A folder that cannot be written only costs that time.
    pub fn compile_once(&self, element: &str, capability: u32, folder: &Path) -> Result<Vec<u8>> {
        let (mut major, mut minor) = (0, 0);
        // SAFETY: the signature is that of nvrtc.h.
        unsafe {
            self.library
                .get::<unsafe extern "C" fn(&mut c_int, &mut c_int) -> c_int>("nvrtcVersion")?(
                &mut major, &mut minor,
            )
        };
        let source = hex(Sha256::new_with_prefix(SOURCE));
        let path =
            folder.join(format!("{source}-nvrtc{major}.{minor}-sm{capability}-{element}.cubin"));
        if let Ok(code) = std::fs::read(&path) {
            return Ok(code);
        }
        let code = self.compile(element, capability)?;
        // Several ranks may write the same file at once.
        let keep = || -> Result<()> {
            std::fs::create_dir_all(folder)?;
            let mut draft = tempfile::NamedTempFile::new_in(folder)?;
            draft.write_all(&code)?;
            draft.as_file().sync_all()?;
            Ok(draft.persist(&path).map(drop)?)
        };
        keep().ok();
        Ok(code)
    }

    /// Returns a cubin for a card of this compute capability, such as 90.
    fn compile(&self, element: &str, capability: u32) -> Result<Vec<u8>> {
        let options =
            [format!("-DELEMENT={element}"), format!("--gpu-architecture=sm_{capability}")];
        let options = options.map(|option| CString::new(option).expect("it has no zero"));
        let options = options.each_ref().map(|option| option.as_ptr());
        let source = CString::new(SOURCE)?;
        type Create = unsafe extern "C" fn(
            &mut Program,
            *const c_char,
            *const c_char,
            c_int,
            Strings,
            Strings,
        ) -> c_int;
        // SAFETY: the signatures are those of nvrtc.h, the strings outlive the calls, and the
        // program is destroyed last.
        unsafe {
            let create = self.library.get::<Create>("nvrtcCreateProgram")?;
            let compile =
                self.library.get::<unsafe extern "C" fn(Program, c_int, Strings) -> c_int>(
                    "nvrtcCompileProgram",
                )?;
            let destroy = self
                .library
                .get::<unsafe extern "C" fn(&mut Program) -> c_int>("nvrtcDestroyProgram")?;
            let mut program = null_mut();
            let status =
                create(&mut program, source.as_ptr(), c"kernels.cu".as_ptr(), 0, null(), null());
            ensure!(status == 0, "NVRTC error {status}");
            let status = compile(program, options.len() as c_int, options.as_ptr());
            let output = self.fetch(program, if status == 0 { "CUBIN" } else { "ProgramLog" });
            destroy(&mut program);
            let output = output?;
            ensure!(
                status == 0,
                "NVRTC error {status}: {}",
                CStr::from_bytes_until_nul(&output)?.to_string_lossy()
            );
            Ok(output)
        }
    }

    /// # Safety
    /// `program` must be live.
    unsafe fn fetch(&self, program: Program, what: &str) -> Result<Vec<u8>> {
        // SAFETY: the signatures are those of nvrtc.h, and the buffer has the size that NVRTC asks
        // for.
        unsafe {
            let size_of = self.library.get::<unsafe extern "C" fn(Program, &mut usize) -> c_int>(
                format!("nvrtcGet{what}Size"),
            )?;
            let copy = self.library.get::<unsafe extern "C" fn(Program, *mut u8) -> c_int>(
                format!("nvrtcGet{what}"),
            )?;
            let mut size = 0;
            ensure!(size_of(program, &mut size) == 0, "NVRTC gave no {what}");
            let mut bytes = vec![0; size];
            ensure!(copy(program, bytes.as_mut_ptr()) == 0, "NVRTC gave no {what}");
            Ok(bytes)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::{ELEMENTS, kernel_names};
    use super::*;

    #[test]
    fn every_kernel_compiles_from_turing_to_blackwell() {
        let nvrtc = Nvrtc::open().unwrap();
        for ((_, element), capability) in
            ELEMENTS.into_iter().flat_map(|element| [75, 90, 120].map(|card| (element, card)))
        {
            let code =
                String::from_utf8_lossy(&nvrtc.compile(element, capability).unwrap()).into_owned();
            assert_eq!(
                kernel_names().filter(|name| code.contains(&format!(".text.{name}\0"))).count(),
                12
            );
        }
        assert!(nvrtc.compile("Unknown", 90).unwrap_err().to_string().contains("Unknown"));
    }

    #[test]
    fn a_cubin_is_kept_for_its_own_element_type() {
        let (nvrtc, folder) = (Nvrtc::open().unwrap(), tempfile::tempdir().unwrap());
        let code = nvrtc.compile_once("float", 90, folder.path()).unwrap();
        let file = folder.path().read_dir().unwrap().next().unwrap().unwrap().path();
        assert_eq!(std::fs::read(&file).unwrap(), code);
        std::fs::write(&file, "kept").unwrap();
        assert_eq!(nvrtc.compile_once("float", 90, folder.path()).unwrap(), b"kept");
        assert!(nvrtc.compile_once("Unknown", 90, folder.path()).is_err());
    }
}
