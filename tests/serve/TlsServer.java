import java.net.InetAddress;
import java.security.KeyStore;
import java.security.Provider;
import java.security.Security;
import javax.net.ssl.KeyManagerFactory;
import javax.net.ssl.SSLContext;

/** Prints its port, and serves connections on loopback with a key on a token. */
public class TlsServer {
    public static void main(String[] arguments) throws Exception {
        Provider provider = Security.getProvider("SunPKCS11").configure(arguments[0]);
        Security.addProvider(provider);
        KeyStore token = KeyStore.getInstance("PKCS11", provider);
        token.load(null, arguments[1].toCharArray());
        KeyManagerFactory keys = KeyManagerFactory.getInstance("PKIX");
        keys.init(token, null);
        SSLContext context = SSLContext.getInstance("TLS");
        context.init(keys.getKeyManagers(), null, null);

        var factory = context.getServerSocketFactory();
        try (var listener = factory.createServerSocket(0, 1, InetAddress.getByName("127.0.0.1"))) {
            System.out.println(listener.getLocalPort());
            for (int left = Integer.parseInt(arguments[2]); left > 0; left--) {
                try (var connection = listener.accept()) {
                    connection.getInputStream().read(new byte[1024]);
                    connection.getOutputStream().write("HTTP/1.1 200 OK\r\n\r\n".getBytes());
                }
            }
        }
    }
}
