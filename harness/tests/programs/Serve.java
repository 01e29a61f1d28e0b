import java.io.BufferedReader;
import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.io.InputStreamReader;
import java.net.ServerSocket;
import java.net.Socket;
import java.nio.file.Files;
import java.nio.file.Path;

/** Serves /var/tmp/document on port 8080, with a thread for each connection. */
public class Serve {
    static void serve(Socket client) {
        try (client) {
            var input = new BufferedReader(new InputStreamReader(client.getInputStream()));
            for (boolean keeps = true; keeps; ) {
                String line;
                keeps = false;
                while ((line = input.readLine()) != null && !line.isEmpty())
                    keeps |= line.equalsIgnoreCase("Connection: Keep-Alive");
                if (line == null)
                    return;
                byte[] body = Files.readAllBytes(Path.of("/var/tmp/document"));
                var reply = new ByteArrayOutputStream();
                reply.write(("HTTP/1.0 200 OK\r\nContent-Length: " + body.length
                        + (keeps ? "\r\nConnection: Keep-Alive" : "") + "\r\n\r\n").getBytes());
                reply.write(body);
                reply.writeTo(client.getOutputStream());
            }
        } catch (IOException error) {
            error.printStackTrace();
        }
    }

    public static void main(String[] arguments) throws IOException {
        try (var listener = new ServerSocket(8080, 4096)) {
            for (;;) {
                Socket client = listener.accept();
                new Thread(() -> serve(client)).start();
            }
        }
    }
}
