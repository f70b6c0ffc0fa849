//! A command for the firmware, and its answer.

use std::ffi::c_void;
use std::io;

use symheap_core::Fault;

use crate::prm::{self, Field, mbox_in, mbox_out};

/// A record of the firmware's.
pub struct Bits<B>(B);

impl<B: AsRef<[u8]>> Bits<B> {
    pub fn get(&self, field: Field) -> u64 {
        let bit = |at: usize| u64::from(self.0.as_ref()[at / 8] >> (7 - at % 8) & 1);
        (field.offset..field.offset + field.bits).fold(0, |value, at| value << 1 | bit(at))
    }

    /// The record that is in `field`.
    pub fn copy_of(&self, field: Field) -> Bits<Vec<u8>> {
        Bits(self.0.as_ref()[field.offset / 8..][..field.bits / 8].to_vec())
    }
}

impl<B: AsMut<[u8]>> Bits<B> {
    /// Sets a field that is still zero, to a value that fits it.
    pub fn set(&mut self, field: Field, value: impl Into<u64>) -> &mut Self {
        let value = value.into();
        debug_assert!(value.unbounded_shr(field.bits as u32) == 0, "{value} in {field:?}");
        for (place, at) in (field.offset..field.offset + field.bits).rev().enumerate() {
            self.0.as_mut()[at / 8] |= ((value >> place & 1) as u8) << (7 - at % 8);
        }
        self
    }

    pub fn set_bytes(&mut self, field: Field, bytes: &[u8]) -> &mut Self {
        self.part(field).0.copy_from_slice(bytes);
        self
    }

    /// The record that is in `field`.
    pub fn part(&mut self, field: Field) -> Bits<&mut [u8]> {
        Bits(&mut self.0.as_mut()[field.offset / 8..][..field.bits / 8])
    }
}

pub type Answer = Bits<Vec<u8>>;

pub struct Command {
    name: &'static str,
    pub input: Bits<Vec<u8>>,
    output: Answer,
}

/// The input and the output, each with its length, as libmlx5 takes them.
pub type Mailboxes = (*const c_void, usize, *mut c_void, usize);

impl Command {
    pub fn new(name: &'static str, opcode: u64, [input, output]: [usize; 2]) -> Self {
        let mut input = Bits(vec![0; input]);
        input.set(mbox_in::opcode, opcode);
        Self { name, input, output: Bits(vec![0; output]) }
    }

    /// Has `call` give it to the firmware of `port`.
    pub fn give<T>(
        mut self,
        port: &str,
        call: impl FnOnce(Mailboxes) -> io::Result<T>,
    ) -> Result<(T, Answer), Fault> {
        let (input, output) = (&self.input.0, &mut self.output.0);
        match call((input.as_ptr().cast(), input.len(), output.as_mut_ptr().cast(), output.len())) {
            Ok(made) => Ok((made, self.output)),
            Err(error) => {
                let action = format!("give {port} the command {}", self.name);
                Err(Fault::new(action, self.explain(&error)))
            }
        }
    }

    fn explain(&self, error: &io::Error) -> String {
        let [status, syndrome] =
            [mbox_out::status, mbox_out::syndrome].map(|it| self.output.get(it));
        let remedy = match status {
            0 => {
                return format!(
                    "{error}; IBGDA needs DEVX, which Linux 5.0 or later gives on a ConnectX-5 or \
                     later; else set SYMHEAP_LINK=verbs"
                );
            }
            prm::MLX5_CMD_STAT_LIM_ERR | prm::MLX5_CMD_STAT_NO_RES_ERR => {
                "it is short of resources; drop some teams, or lower SYMHEAP_IBGDA_CHANNELS"
            }
            prm::MLX5_CMD_STAT_BAD_OP_ERR | prm::MLX5_CMD_STAT_BAD_PARAM_ERR => {
                "update it, check the SYMHEAP_RDMA_* settings, or set SYMHEAP_LINK=verbs"
            }
            _ => "see the kernel's log, or set SYMHEAP_LINK=verbs",
        };
        format!("the firmware answers status {status:#x}, syndrome {syndrome:#x}; {remedy}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fields_are_big_endian_and_leave_their_neighbours_alone() {
        let [first, second] = [(3, 10), (13, 3)].map(|(offset, bits)| Field { offset, bits });
        let mut bits = Bits([0_u8; 3]);
        bits.set(first, 0b10_0000_0011_u16).set(second, 0b001_u8);
        assert_eq!(bits.0, [0b0001_0000, 0b0001_1001, 0]);
        assert_eq!([bits.get(first), bits.get(second)], [0b10_0000_0011, 1]);
    }

    #[test]
    fn a_refusal_names_the_command_its_status_and_its_syndrome() {
        let refuse = |(_, _, output, _): Mailboxes| {
            // SAFETY: the output has 16 bytes.
            unsafe { output.cast::<[u8; 8]>().write([8, 0, 0, 0, 0, 0x12, 0x34, 0x56]) };
            Err::<(), _>(io::ErrorKind::Other.into())
        };
        let fault = Command::new("CREATE_QP", 0x500, [16, 16]).give("mlx5_0:1", refuse).err();
        let text = fault.unwrap().to_string();
        assert!(text.contains("CREATE_QP") && text.contains("0x8, syndrome 0x123456"), "{text}");
    }
}
