use std::net::{Ipv4Addr, TcpStream, UdpSocket};

use parking_lot::Mutex;

/// The UDP twin of each port that was given out. Holding it tells other test processes that the port is taken.
static RESERVED: Mutex<Vec<UdpSocket>> = Mutex::new(Vec::new());

/// A loopback TCP port that stays this process's own, also while its server restarts.
pub fn free_port() -> u16 {
    for _ in 0..1000 {
        // Below the ephemeral range, where no outgoing connection can take it.
        let port = fastrand::u16(15_000..32_000);
        let address = (Ipv4Addr::LOCALHOST, port);
        if let Ok(twin) = UdpSocket::bind(address)
            && TcpStream::connect(address).is_err()
        {
            RESERVED.lock().push(twin);
            return port;
        }
    }
    panic!("found no free port");
}
