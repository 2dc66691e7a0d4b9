import java.io.File;
import java.io.IOException;
import java.io.PrintWriter;
import java.nio.charset.StandardCharsets;
import java.util.StringJoiner;
import org.graalvm.visualvm.lib.jfluid.heap.FieldValue;
import org.graalvm.visualvm.lib.jfluid.heap.Heap;
import org.graalvm.visualvm.lib.jfluid.heap.HeapFactory;
import org.graalvm.visualvm.lib.jfluid.heap.Instance;
import org.graalvm.visualvm.lib.jfluid.heap.JavaClass;
import org.graalvm.visualvm.lib.jfluid.heap.ObjectFieldValue;

/**
 * Opens an HPROF file with VisualVM's heap library. Prints the total of its summary, and then a line
 * for each object with tabs between its id, size, retained size, whether it is a root, its class, and
 * the names of its fields that are not null.
 */
final class VisualVm {
  private VisualVm() {}

  public static void main(String[] arguments) throws IOException {
    Heap heap = HeapFactory.createHeap(new File(arguments[0]));
    try (PrintWriter out = new PrintWriter(System.out, false, StandardCharsets.UTF_8)) {
      out.println(heap.getSummary().getTotalLiveBytes());
      for (JavaClass javaClass : heap.getAllClasses()) {
        for (Instance instance : javaClass.getInstances()) {
          out.println(describe(instance));
        }
      }
    }
  }

  private static String describe(Instance instance) {
    StringJoiner line = new StringJoiner("\t");
    line.add(Long.toString(instance.getInstanceId()));
    line.add(Long.toString(instance.getSize()));
    line.add(Long.toString(instance.getRetainedSize()));
    line.add(Boolean.toString(instance.isGCRoot()));
    line.add(instance.getJavaClass().getName());
    for (FieldValue value : instance.getFieldValues()) {
      if (value instanceof ObjectFieldValue reference && reference.getInstance() != null) {
        line.add(value.getField().getName());
      }
    }
    return line.toString();
  }
}
