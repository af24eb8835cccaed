// MOA's adaptive random forest of ten trees, predicting and then learning each row.
// Arguments: a file of big-endian doubles (label last), its width, the classes (0 for regression), a file for the answers.
// Prints the rows a second of a second pass, when the JIT is warm.

import com.yahoo.labs.samoa.instances.*;
import java.io.*;
import java.nio.*;
import java.nio.file.*;
import java.util.*;
import moa.classifiers.AbstractClassifier;
import moa.classifiers.meta.*;

public class MoaPeer {
    public static void main(String[] arguments) throws IOException {
        DoubleBuffer cells = ByteBuffer.wrap(Files.readAllBytes(Path.of(arguments[0]))).asDoubleBuffer();
        int width = Integer.parseInt(arguments[1]), classes = Integer.parseInt(arguments[2]);
        List<Attribute> columns = new ArrayList<>();
        List<String> labels = new ArrayList<>();
        for (int i = 1; i < width; i++) columns.add(new Attribute("x" + i));
        for (int i = 0; i < classes; i++) labels.add("class" + i);
        columns.add(classes > 0 ? new Attribute("y", labels) : new Attribute("y"));
        InstancesHeader header = new InstancesHeader(new Instances("rows", columns, 0));
        header.setClassIndex(width - 1);
        List<Instance> rows = new ArrayList<>();
        while (cells.hasRemaining()) {
            double[] values = new double[width];
            cells.get(values);
            Instance row = new DenseInstance(1, values);
            row.setDataset(header);
            rows.add(row);
        }
        ByteBuffer answers = ByteBuffer.allocate(8 * rows.size());
        double seconds = 0;
        for (int pass = 0; pass < 2; pass++) {
            AbstractClassifier forest = classes > 0 ? new AdaptiveRandomForest() : new AdaptiveRandomForestRegressor();
            forest.getOptions().setViaCLIString("-s 10");
            forest.setModelContext(header);
            forest.prepareForUse();
            answers.clear();
            long start = System.nanoTime();
            for (Instance row : rows) {
                double[] votes = forest.getVotesForInstance(row);
                answers.putDouble(classes > 0 ? moa.core.Utils.maxIndex(votes) : votes[0]);
                forest.trainOnInstance(row);
            }
            seconds = (System.nanoTime() - start) / 1e9;
        }
        Files.write(Path.of(arguments[3]), answers.array());
        System.out.println(rows.size() / seconds);
    }
}
